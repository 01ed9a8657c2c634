"""Queries on MPI messages and waits: the communication matrix, and which ranks made others wait."""
