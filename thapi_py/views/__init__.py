"""Formats results for people and programs. Nothing here reads a trace."""
