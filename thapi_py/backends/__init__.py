"""One module per API: what is an error, a device command, traffic."""
