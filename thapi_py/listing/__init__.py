"""Chooses how each API's events and values appear in the event listing, ``iprof -t``."""
