"""Runs inside the user's Python program: marks its regions, and measures them for ``thapi metrics --cpu``."""
