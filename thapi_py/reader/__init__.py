"""CTF in, Arrow batches of calls and records out. Knows no API."""
