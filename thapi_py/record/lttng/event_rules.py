"""Chooses the LTTng events that a recording enables."""

from __future__ import annotations

from collections.abc import Iterator

from thapi_py.record.config import RecordingConfig
from thapi_py.record.lttng.session import EventRule
from thapi_py.registry import PROFILING_PROVIDER, REGIONS_PROVIDER, SHARED_PROVIDER, Backend


def rules(config: RecordingConfig) -> Iterator[EventRule]:
    yield EventRule(f"{SHARED_PROVIDER}:*", [])
    yield EventRule(f"{REGIONS_PROVIDER}:*", [])
    if config.profile:
        yield EventRule(f"{PROFILING_PROVIDER}:*", [])
    for backend in config.backends:
        for provider in (*backend.further_providers, *(backend.profiling if config.profile else ())):
            yield EventRule(f"{provider}:*", [])
        yield from _call_rules(backend, config.mode)


def _call_rules(backend: Backend, mode: str) -> Iterator[EventRule]:
    """Yields the rules for a backend's calls in this mode.

    Each function has an ``_entry`` and an ``_exit`` event, and a ``_call`` event that replaces both.
    The tracer folds a function's fruitless polls if its ``_polls`` event is enabled.
    """
    if mode == "minimal" and backend.essential:
        for function in backend.essential:
            yield from (
                EventRule(f"{backend.providers[0]}:{function}_{end}", []) for end in ("entry", "exit")
            )
        return
    unwanted = ("*_polls",) if mode == "full" else backend.chatty
    for provider in backend.providers:
        wanted, excluded = ("*_call", unwanted) if mode == "timing" else ("*", ("*_call", *unwanted))
        if provider in backend.whole_call_providers:
            wanted, excluded = "*", (("*_entry", "*_exit", *unwanted) if mode == "timing" else unwanted)
        if mode == "full" or provider not in backend.chatty_providers:
            yield EventRule(f"{provider}:{wanted}", [f"{provider}:{pattern}" for pattern in excluded])
            if wanted == "*_call":
                yield EventRule(f"{provider}:*_polls", [])
