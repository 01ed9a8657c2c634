"""Queries on MPI messages and waits: the communication matrix, and which ranks made others wait.

``communication`` reads them from a raw trace or from a job's summaries. ``blame`` adds the waits up,
``estimate`` scales those of a summary's sample, and ``results`` defines what they return.
"""
