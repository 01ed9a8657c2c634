"""Reads a trace folder into tables or summaries, by running the reader and the backends over it."""
