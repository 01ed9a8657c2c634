"""The tally as text, JSON and CSV."""
