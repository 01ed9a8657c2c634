"""Condenses a trace's earlier events (``cutting``), and reads what stands for them (``resuming``)."""
