"""Collects a node's call stacks and CPU samples, in a process of their own, and resolves their symbols.

``collector`` is that process. It reads the tracers' stacks from the ``spool``, and samples from
``perf_events`` and ``slots``. ``client`` is what iprof asks of it before a program starts.
"""
