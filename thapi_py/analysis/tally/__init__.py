"""The tally: totals by name, arranged in sections."""
