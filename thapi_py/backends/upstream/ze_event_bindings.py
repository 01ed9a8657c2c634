"""Matches each timing to its command in upstream's Level Zero traces, where a timing names only an event.

An append binds its signal event to its command. The binding outlasts results and resets, because a closed
list can run again, and ends when the event is bound to another command or destroyed. A host signal suspends
the binding until the command's list runs again.
"""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from thapi_py.backends.upstream.joins import Latest

_EVENT = ("pid", "event")
_LIFE = ("pid", "life")
_NO_ORDER = pl.lit(None, pl.UInt64)


@dataclass(frozen=True)
class Changes:
    """A batch's records, each in trace order. A ``life`` identifies a command list between two resets."""

    commands: pl.DataFrame  # event, life, immediate, and whatever describes the command
    results: pl.DataFrame  # event, and the struct ``result``
    signals: pl.DataFrame  # event; from entries, since a waiter may wake before the exit is recorded
    destroys: pl.DataFrame  # event; from successful exits
    runs: pl.DataFrame  # life, and the struct ``run`` with its call and order; from entries
    accepted_runs: pl.DataFrame  # life
    lives: pl.Series  # the lives that can still run when the batch ends


@dataclass(frozen=True)
class Outcome:
    executions: pl.DataFrame  # a command's columns, ``result``, and ``run`` unless its list is immediate
    unanswered: pl.DataFrame  # commands that ran, and can no longer get their first result
    strays: int  # the number of results that match no command or host signal


class EventBindings:
    def __init__(self) -> None:
        self._commands: pl.DataFrame | None = None
        self._runs: pl.DataFrame | None = None
        self._signals = Latest("signalled", pl.UInt64)

    def feed(self, changes: Changes) -> Outcome:
        commands = self._with_ends(changes.commands, changes.destroys)
        runs = self._with_previous(changes.runs)
        self._signals.define(
            pl.concat(
                [
                    changes.signals.select(*_EVENT, "order", signalled="order"),
                    changes.destroys.select(*_EVENT, "order", signalled=_NO_ORDER),
                ]
            ),
            "event",
        )
        executions, strays = self._match(changes.results, commands, runs)

        ran, answered, is_bound = pl.col("ran"), pl.col("answered"), pl.col("unbound").is_null()
        commands = commands.with_columns(
            ran | pl.col("life").is_in(changes.accepted_runs["life"].implode()),
            answered | pl.col("order").is_in(executions["order"].implode()),
        )
        may_yet_run = ~ran & ~answered & pl.col("life").is_in(changes.lives.implode())
        self._commands = commands.filter(is_bound | may_yet_run)
        self._runs = runs.unique(_LIFE, keep="last", maintain_order=True).join(
            self._commands, on=_LIFE, how="semi", maintain_order="left"
        )
        return Outcome(executions, commands.filter(~is_bound & ran & ~answered), strays)

    def finish(self) -> pl.DataFrame | None:
        """Returns the remaining commands that ran and got no result."""
        return None if self._commands is None else self._commands.filter("ran", ~pl.col("answered"))

    def _with_ends(self, new: pl.DataFrame, destroys: pl.DataFrame) -> pl.DataFrame:
        """Returns the held and new commands, with ``unbound``: the order at which each lost its event."""
        commands = new.with_columns(ran="immediate", answered=False, unbound=_NO_ORDER)
        if self._commands is not None:
            commands = pl.concat([self._commands, commands])
        # Another thread may get the same handle before a destroy's exit is recorded.
        destroys = destroys.select(*_EVENT, time="call_start", destroyed="order").sort("time", "destroyed")
        return (
            commands.join_asof(destroys, on="time", by=_EVENT, strategy="forward", check_sortedness=False)
            .with_columns(
                unbound=pl.min_horizontal("unbound", "destroyed", pl.col("order").shift(-1).over(_EVENT))
            )
            .drop("destroyed")
        )

    def _with_previous(self, new: pl.DataFrame) -> pl.DataFrame:
        runs = new.select(*_LIFE, "order", "run", previous=pl.lit(None, new.schema["run"]))
        if self._runs is not None:
            runs = pl.concat([self._runs, runs])
        return runs.with_columns(pl.col("previous").fill_null(pl.col("run").shift(1).over(_LIFE)))

    def _match(
        self, results: pl.DataFrame, commands: pl.DataFrame, runs: pl.DataFrame
    ) -> tuple[pl.DataFrame, int]:
        read, signalled, run = pl.col("read"), pl.col("signalled"), pl.col("run")
        # A result that is read during a submission belongs to the previous run.
        is_left_over = (run.struct["call"] == pl.col("reader")) & pl.col("previous").is_not_null()
        rows = (
            self._signals.look_up(results, "event")
            .select(*_EVENT, "result", "signalled", read="order", reader="call")
            .join_asof(commands, left_on="read", right_on="order", by=_EVENT, check_sortedness=False)
            .join_asof(runs.rename({"order": "read"}), on="read", by=_LIFE, check_sortedness=False)
            .with_columns(run=pl.when(is_left_over).then("previous").otherwise(run))
        )
        is_bound = pl.col("order").is_not_null() & (pl.col("unbound") > read).fill_null(True)
        is_suspended = (signalled > pl.max_horizontal("order", run.struct["order"])).fill_null(False)
        executions = rows.filter(is_bound & ~is_suspended).select(*commands.columns, "result", "run")
        return executions, rows.filter(~is_bound & signalled.is_null()).height
