"""CPU metrics of a program's regions. ``measure(command)`` runs the program once."""

from thapi_py.counters.cpu.collect import measure

__all__ = ["measure"]
