"""Creates and finds trace folders, and reads and writes the files that lie beside the CTF.

``sources.discover`` lists a folder's files for ``ingest``. The manifest, the job state, the samples and the
summary each have a module.
"""
