"""The report and the plot of ``thapi fit-pt-act``."""
