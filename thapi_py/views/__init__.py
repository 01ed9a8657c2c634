"""Results as text for people and programs. Knows no CTF."""
