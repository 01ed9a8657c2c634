"""Estimates each host's clock offset over time, and the error between any two hosts.

The pairs of hosts whose offsets are known best form a tree. Offsets and errors add up along its edges.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from thapi_py.ingest.mpi.clock_bounds import Bounds, Grid
from thapi_py.tables.mpi import Shift

# Clocks are taken to drift apart at the first of these rates that their bounds and guesses allow.
_DRIFTS = [1e-5 * 4**step for step in range(7)]
_DRIFT_IN_SEGMENT = 100_000  # the guesses of a time in which clocks drift by so much give one estimate
_FEWEST_FOR_TREND = 16
_EDGE, _WINDOW = ["a", "b"], pl.col("window")


class Clocks:
    def __init__(self, bounds: Bounds) -> None:
        self._grid = grid = bounds.grid
        count = len(grid.origins)
        self._parents: list[int | None] = [None] * count
        self._depths = [0] * count
        zeros = pl.zeros(grid.count, pl.Int64, eager=True)
        offsets, errors = [zeros] * count, [zeros] * count
        if count > 1 and (tree := _spanning_forest(rows := bounds.rows(), grid)).height:
            edges = _estimates(tree, rows, grid).partition_by(_EDGE, as_dict=True)
            for parent, child in _from_the_roots(tree):
                edge, sign = (edges[parent, child], 1) if parent < child else (edges[child, parent], -1)
                offsets[child] = offsets[parent] + edge["offset"] * sign
                errors[child] = errors[parent] + edge["error"]
                self._parents[child], self._depths[child] = parent, self._depths[parent] + 1
        self._offsets, self._errors = pl.concat(offsets), pl.concat(errors)

    def offset(self, clock: str, time: str) -> pl.Expr:
        """Returns how far a clock was ahead of its tree's root at one of its own times."""
        return self._at(self._offsets, clock, self._grid.window(pl.col(clock), pl.col(time)))

    def with_errors(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds the ``error`` between ``clock`` and ``other_clock`` at ``end``, or null without a link."""
        if len(self._parents) == 1:
            return rows.with_columns(error=pl.lit(0, pl.Int64))
        pairs = rows.select("clock", "other_clock").unique()
        forks = pl.Series("fork", [self._common_ancestor(*each) for each in pairs.iter_rows()], pl.UInt32)
        window = self._grid.window(pl.col("clock"), pl.col("end"))
        own, other, shared = (
            self._at(self._errors, each, window) for each in ("clock", "other_clock", "fork")
        )
        rows = rows.join(pairs.with_columns(forks), on=["clock", "other_clock"])
        return rows.with_columns(error=own + other - 2 * shared).drop("fork")

    def are_linked(self, clocks: Sequence[int]) -> bool:
        return all(
            self._common_ancestor(*pair) is not None for pair in itertools.pairwise(sorted(set(clocks)))
        )

    def shifts(self) -> dict[int, Shift]:
        """Fits a line to the offsets of each clock that disagrees with its root's by more than the error."""
        count, width, found = self._grid.count, self._grid.width, {}
        for clock in range(len(self._parents)):
            offsets, errors = (each.slice(clock * count, count) for each in (self._offsets, self._errors))
            if (offsets.abs() > errors).any():
                mean = int(offsets.cast(pl.Int128).sum()) // count
                times = (pl.int_range(count, eager=True) - (count - 1) / 2) * width
                drift = float(((offsets - mean) * times).sum()) / (float((times * times).sum()) or 1)
                found[clock] = Shift(self._grid.origins[clock] + count * width // 2, mean, drift)
        return found

    def _at(self, values: pl.Series, clock: str, window: pl.Expr) -> pl.Expr:
        return pl.lit(values).gather(pl.col(clock).cast(pl.Int64) * self._grid.count + window)

    def _common_ancestor(self, one: int, other: int) -> int | None:
        while one != other:
            if self._depths[one] < self._depths[other]:
                one, other = other, one
            if (parent := self._parents[one]) is None:
                return None
            one = parent
        return one


def _spanning_forest(bounds: pl.DataFrame, grid: Grid) -> pl.DataFrame:
    """Chooses the pairs with the least errors, by Kruskal's method."""
    # Drift distorts the width of a whole run, and hardly that of one window.
    widths = (pl.col("upper") - pl.col("lower")).abs()
    half_width = pl.min_horizontal((pl.min("upper") - pl.max("lower")).abs(), widths.median()) / 2
    unseen_drift = _DRIFTS[0] * grid.width * grid.count / pl.len()
    error = pl.min_horizontal(half_width, pl.col("allowance").median()) + unseen_drift
    pairs = bounds.group_by(_EDGE).agg(error=error).drop_nulls("error").sort("error", *_EDGE).select(_EDGE)
    leaders = list(range(len(grid.origins)))

    def leader(clock: int) -> int:
        while leaders[clock] != clock:
            leaders[clock] = leaders[leaders[clock]]
            clock = leaders[clock]
        return clock

    is_chosen = []
    for a, b in pairs.iter_rows():
        is_chosen.append(leader(a) != leader(b))
        leaders[leader(b)] = leader(a)
    return pairs.filter(pl.Series(is_chosen, dtype=pl.Boolean))


def _from_the_roots(tree: pl.DataFrame) -> list[tuple[int, int]]:
    """Returns (parent, child) for each edge, parents first. A tree's root is its lowest clock."""
    neighbours = defaultdict(list)
    for a, b in tree.iter_rows():
        neighbours[a].append(b)
        neighbours[b].append(a)
    edges, seen = [], set()
    for root in sorted(neighbours):
        pending = [] if root in seen else [root]
        seen.add(root)
        while pending:
            parent = pending.pop()
            children = [each for each in neighbours[parent] if each not in seen]
            seen.update(children)
            pending += children
            edges += [(parent, child) for child in children]
    return edges


def _estimates(tree: pl.DataFrame, bounds: pl.DataFrame, grid: Grid) -> pl.DataFrame:
    """Returns each edge's ``offset`` and ``error`` in every window, from its bounds or from its guesses."""
    windows = tree.join(pl.select(window=pl.int_range(grid.count)), how="cross")
    rows = windows.join(bounds, on=[*_EDGE, "window"], how="left").sort(*_EDGE, "window")
    rows = _with_limits(rows, grid)
    rows = rows.with_columns(segment=_WINDOW // (_DRIFT_IN_SEGMENT // pl.col("step")).clip(1))
    rows = rows.with_columns(guess=_within_limits(pl.col("guess")))
    rows = rows.join(_median_guesses(rows), on=[*_EDGE, "segment"], how="left", maintain_order="left")
    found, guessed_in = pl.col("median", "spread", "guessed_in"), pl.col("guessed_in")
    since, until = _WINDOW - guessed_in.forward_fill(), guessed_in.backward_fill() - _WINDOW
    is_earlier = (since <= until).fill_null(until.is_null())
    nearest = pl.when(is_earlier).then(found.forward_fill()).otherwise(found.backward_fill())
    rows = rows.with_columns(nearest.over(_EDGE))
    half_width = (pl.col("high") - pl.col("low")) // 2
    spread = pl.col("spread") + pl.col("step") * ((_WINDOW - pl.col("guessed_in")).abs() + 1)
    prefers_guess = (spread < half_width.abs()).fill_null(half_width.is_null())
    middle = pl.col("low") + half_width
    return rows.select(
        *_EDGE,
        offset=pl.when(prefers_guess).then(_within_limits(pl.col("median"))).otherwise(middle),
        error=pl.when(prefers_guess).then(spread).otherwise(half_width.abs()),
    )


def _with_limits(rows: pl.DataFrame, grid: Grid) -> pl.DataFrame:
    """Adds ``low`` and ``high``. A bound holds in other windows, loosened by a ``step`` of drift each."""

    def least(bound: pl.Expr) -> pl.Expr:
        step = pl.col("step")
        earlier = (bound - step * _WINDOW).cum_min().forward_fill() + step * _WINDOW
        later = (bound + step * _WINDOW).cum_min(reverse=True).backward_fill() - step * _WINDOW
        return pl.min_horizontal(earlier.over(_EDGE), later.over(_EDGE)) + step

    rows = rows.join(_trends(rows), on=_EDGE, how="left", maintain_order="left")
    settled = []
    for drift in _DRIFTS:
        rows = rows.with_columns(step=pl.lit(round(drift * grid.width), pl.Int64))
        rows = rows.with_columns(low=-least(-pl.col("lower")), high=least(pl.col("upper")))
        conflicts = (pl.col("low") > pl.col("high")).any().over(_EDGE)
        conflicts |= pl.col("trend").fill_null(0) > pl.col("step")
        settled.append(rows.filter(~conflicts))
        if (rows := rows.filter(conflicts)).is_empty():
            break
    return pl.concat([*settled, rows])


def _trends(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the drift in one window that an edge's guesses show, if it stands out from their scatter.

    Bounds that are loose, or on one side, would show none.
    """
    is_later, guess = 2 * pl.int_range(pl.len()) >= pl.len(), pl.col("guess")

    def rise(values: pl.Expr) -> pl.Expr:
        return (values.filter(is_later).median() - values.filter(~is_later).median()).abs()

    change = rise(guess - guess.first())
    scatter = pl.col("allowance").median() + 3 * guess.diff().abs().median()
    trend = pl.when(pl.len() >= _FEWEST_FOR_TREND, change > scatter).then(change / rise(_WINDOW))
    return rows.drop_nulls("guess").group_by(_EDGE).agg(trend=trend)


def _within_limits(value: pl.Expr) -> pl.Expr:
    return (
        pl.when(value > pl.col("high")).then("high").when(value < pl.col("low")).then("low").otherwise(value)
    )


def _bend() -> pl.Expr:
    """Returns how far each guess is from a line through two near ones.

    It takes the nearest of three lines, so that one bad guess does not make its neighbours look bad.
    """

    def off(one: int, other: int) -> pl.Expr:
        guess = pl.col("guess")
        slope = (guess.shift(other) - guess.shift(one)) / (_WINDOW.shift(other) - _WINDOW.shift(one))
        return guess - guess.shift(one) - slope * (_WINDOW - _WINDOW.shift(one))

    return pl.min_horizontal(off(*pair).abs() for pair in ((1, -1), (1, 2), (-1, -2))).cast(pl.Int64)


def _median_guesses(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns each segment's weighted ``median``, the window that gave it, and how far off it may be."""
    keys = [*_EDGE, "segment"]
    guesses = rows.drop_nulls("guess")
    # Under fast drift a segment has too few guesses to show their scatter.
    is_few = pl.len().over(keys) <= 2
    guesses = guesses.with_columns(bend=pl.when(is_few).then(_bend().over(_EDGE)).fill_null(0))

    def median_row(rows: pl.DataFrame, column: str) -> pl.DataFrame:
        is_past_half = (2 * pl.col("weight").cum_sum() >= pl.col("weight").sum()).over(keys)
        return rows.sort(column, "window").filter(is_past_half).unique(keys, keep="first")

    medians = median_row(guesses, "guess").select(*keys, median="guess", guessed_in="window")
    spread = pl.max_horizontal((pl.col("guess") - pl.col("median")).abs(), "bend") + pl.col("allowance")
    spreads = median_row(guesses.join(medians, on=keys).with_columns(spread=spread), "spread")
    return spreads.select(*keys, "median", "guessed_in", "spread")
