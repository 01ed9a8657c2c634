"""Decodes CTF traces, to Arrow batches of calls and records or to text. It knows no traced API."""
