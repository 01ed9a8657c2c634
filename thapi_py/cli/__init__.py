"""The commands: options in, one call, output. The one place where errors become statuses."""
