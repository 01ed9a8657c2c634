"""Traces whose earlier events were condensed while the program ran, and those that are still being recorded.

``cuts`` and ``cut_tables`` have the file that stands for those events, ``pieces`` removes them from the
streams, and ``snapshots`` tells a reader what to read.
"""
