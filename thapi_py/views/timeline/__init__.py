"""The timeline, in Perfetto's format."""
