"""The HTML report. Each part has a limit, and together they keep the page under 11 MB."""
