"""Decodes CTF traces, to Arrow batches of calls and records or to text. It knows no traced API."""

MAGIC = 0xC1FC1FC1  # begins each packet of a stream
