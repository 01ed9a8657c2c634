"""Utilities that every layer may use. Nothing here imports Polars."""
