"""Cells, rows and tables as text."""
