"""The Python API for saved traces: what the commands print, as frames and as a notebook shows it."""
