"""Joins that carry their state from one batch to the next, in memory that does not grow with the trace."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl


def _stack(held: pl.DataFrame | None, new: pl.DataFrame) -> pl.DataFrame:
    return new if held is None or held.is_empty() else pl.concat([held, new])


class HandleJoin:
    """Matches commands with results by a ``handle`` that the runtime reuses.

    Each use of a handle has one command and at most one result, in either order, and uses do not overlap. So
    adjacent records pair up, earliest first. A result can precede its command's record only if it came during
    that command's call.
    """

    def __init__(self, result_columns: Sequence[str]) -> None:
        self._result_columns = result_columns
        self._left: pl.DataFrame | None = None

    def feed(self, commands: pl.DataFrame, results: pl.DataFrame) -> pl.DataFrame:
        results = results.select("pid", "handle", "order", "time", *self._result_columns)
        new = pl.concat(
            [commands.with_columns(is_result=False), results.with_columns(is_result=True)], how="diagonal"
        )
        rows = _stack(self._left, new).sort("pid", "handle", "order")

        def following(name: str) -> pl.Expr:
            return pl.col(name).shift(-1)

        is_result = pl.col("is_result")
        fits_next = (
            (pl.col("pid") == following("pid"))
            & (pl.col("handle") == following("handle"))
            & (is_result != following("is_result"))
            & (~is_result | (pl.col("time") >= following("call_start")))
        ).fill_null(False)
        row = pl.int_range(pl.len())
        run_start = pl.when(~fits_next.shift(1, fill_value=False)).then(row).forward_fill()
        opens = fits_next & ((row - run_start) % 2 == 0)
        paired = rows.select(opens | opens.shift(1, fill_value=False)).to_series()

        self._left = rows.filter(~paired)
        pairs = rows.filter(paired)
        return (
            pairs.filter(~is_result)
            .select(commands.columns)
            .hstack(pairs.filter(is_result).select(self._result_columns))
        )

    @property
    def commands(self) -> pl.DataFrame | None:
        return None if self._left is None else self._left.filter(~pl.col("is_result"))

    @property
    def results(self) -> pl.DataFrame | None:
        return None if self._left is None else self._left.filter("is_result")


class Latest:
    """Maps a handle to its value at any moment: that of its latest definition before then."""

    def __init__(self, value: str, dtype: type[pl.DataType] | pl.DataType) -> None:
        self._value = value
        self._rows = pl.DataFrame(
            schema={"pid": pl.Int32, "key": pl.UInt64, "order": pl.UInt64, value: dtype}
        )

    def define(self, rows: pl.DataFrame, key: str) -> None:
        """Starts a batch: adds the definitions in ``rows``, and keeps only each handle's last earlier one.

        A null value ends a handle's life, and frees its row.
        """
        self._rows = self._rows.unique(["pid", "key"], keep="last", maintain_order=True)
        self._rows = self._rows.drop_nulls(self._value)
        self._add(rows, key)

    def inherit(self, rows: pl.DataFrame, key: str, parent: str) -> None:
        """Gives each ``key`` the value of its ``parent``, which may itself be one of these rows.

        If ``rows`` has the value column, it supplies the value when the parent has none.
        """
        base, previous = self._rows, None
        own = pl.col("own") if self._value in rows.columns else pl.lit(None)
        rows = rows.rename({self._value: "own"}, strict=False)
        while not rows.is_empty():
            found = self.look_up(rows, parent).with_columns(pl.col(self._value).fill_null(own))
            if previous is not None and found.equals(previous):
                return
            self._rows, previous = base, found
            self._add(found, key)

    def look_up(self, rows: pl.DataFrame, key: str) -> pl.DataFrame:
        """Returns ``rows``, which must be in trace order, with the value column added."""
        return rows.join_asof(
            self._rows.rename({"key": key}),
            on="order",
            by=["pid", key],
            allow_exact_matches=False,
            check_sortedness=False,
        )

    def _add(self, rows: pl.DataFrame, key: str) -> None:
        new = rows.select("pid", pl.col(key).alias("key"), "order", self._value).drop_nulls("key")
        self._rows = pl.concat([self._rows, new]).sort("order")


class EntryJoin:
    """Holds the records of calls' entries until their exits say whether they succeeded."""

    def __init__(self) -> None:
        self._open: pl.DataFrame | None = None

    def succeeded(self, entries: pl.DataFrame, exits: pl.DataFrame) -> pl.DataFrame:
        """Returns the entries whose exit has a ``status`` of 0, with that exit's ``order``."""
        entries = _stack(self._open, entries)
        if exits.is_empty():
            self._open = entries
            return entries.clear()
        self._open = entries.join(exits, on="call", how="anti")
        return entries.drop("order").join(exits.filter(status=0).select("call", "order"), on="call")


class Ranges:
    """Maps an address to the range that held it at any moment, as ranges are added and freed.

    A range is filed under the smallest aligned power-of-two block that holds it. The ranges of one
    block all cover its middle, so only the latest can be alive, and an as-of join for each size of
    block finds it.
    """

    _BLOCK = ("pid", "mask", "block")

    def __init__(self, value: str, dtype: type[pl.DataType]) -> None:
        self._value = value
        numbers = dict.fromkeys(["mask", "block", "order", "first", "last", "owner", "freed"], pl.UInt64)
        self._rows = pl.DataFrame(schema={"pid": pl.Int32, "time": pl.Int64, **numbers, value: dtype})

    def update(self, added: pl.DataFrame, frees: pl.DataFrame) -> None:
        """Starts a batch: adds and frees ranges. ``added`` has ``first``, ``size``, ``owner`` and the value.

        ``frees`` are exits of calls that end the ranges of an ``owner``. Ranges added during such a call are
        kept, since another thread may get the same address before the exit is recorded.
        """
        if added.is_empty() and frees.is_empty():
            return
        first, last, mask = pl.col("first"), pl.col("last"), pl.col("mask")
        masks = pl.Series([2**64 - 2 ** (64 - shared) for shared in range(65)], dtype=pl.UInt64)
        added = (
            added.filter(pl.col("size") > 0)
            .with_columns(last=first + pl.col("size") - 1, freed=pl.lit(None, pl.UInt64))
            .with_columns(mask=pl.lit(masks).gather((first ^ last).bitwise_leading_zeros()))
            .with_columns(block=first & mask)
        )
        alive = self._rows.unique(self._BLOCK, keep="last", maintain_order=True).filter(
            pl.col("freed").is_null()
        )
        self._rows = (
            pl.concat([alive, added.select(alive.columns).sort("order")])
            .drop("freed")
            .join_asof(
                frees.select("pid", "owner", time="call_start", freed="order").sort("time", "freed"),
                on="time",
                by=["pid", "owner"],
                strategy="forward",
                check_sortedness=False,
            )
            .select(alive.columns)
        )

    def look_up(self, rows: pl.DataFrame, address: str) -> pl.Series:
        """Returns the value at each row's ``address``, or null if none. ``rows`` must be in trace order."""
        found = rows.select(pl.repeat(None, pl.len(), dtype=self._rows.schema[self._value])).to_series()
        asked = rows.select("pid", "order", at=address).with_row_index("row").drop_nulls("at")
        if asked.is_empty() or self._rows.is_empty():
            return found
        holds = pl.col("at").is_between("first", "last") & (pl.col("freed") > pl.col("order")).fill_null(True)
        hits = [
            asked.with_columns(block=pl.col("at") & pl.lit(mask, pl.UInt64))
            .join_asof(
                ranges.with_columns(added="order"), on="order", by=["pid", "block"], check_sortedness=False
            )
            .filter(holds)
            .select("row", "added", self._value)
            for (mask,), ranges in self._rows.group_by("mask")
        ]
        newest = pl.concat(hits).sort("added").unique("row", keep="last")
        return found.scatter(newest["row"], newest[self._value])
