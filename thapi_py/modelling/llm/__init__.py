"""What a language model needs of a device's memory and bandwidth, and how telemetry compares with that.

``families`` turns a ``config`` into a ``model``'s tensors and caches, from which ``theory`` computes bytes
and rates. ``measured`` condenses the samples that ``telemetry`` reads from a log or a trace.
"""
