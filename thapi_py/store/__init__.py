"""Trace folders: naming them, finding them, and what lies beside the CTF."""
