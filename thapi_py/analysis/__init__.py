"""Queries on a trace's tables: the tally, advice, time series, comparisons and SQL.

They read the trace through ``ingest``, and return data for ``views`` to format.
"""
