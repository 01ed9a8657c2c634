"""What the nodes of a multi-rank job do together: find one trace, survive a failure, and print one report."""
