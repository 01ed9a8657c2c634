"""A comparison of runs, as text for people and as data."""
