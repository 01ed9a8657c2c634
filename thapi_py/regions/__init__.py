"""Runs inside the user's Python program: its regions, and their measurement by ``thapi metrics --cpu``."""
