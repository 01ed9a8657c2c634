"""What a rule finds, and the counting that its evidence needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import polars as pl

from thapi_py.analysis.advice.findings import Finding
from thapi_py.analysis.advice.processes import PID, Processes
from thapi_py.analysis.long_rows import Parts, continued, reduced
from thapi_py.base.names import shortened

MANY, LEAST_ROUNDS = 100, 10
_ONE = pl.lit(1)


class Found(NamedTuple):
    stakes: dict[int, int]  # by pid
    describe: Callable[[int], tuple[str, list[str]]]  # gives a pid's evidence and sites

    def worst(self, host: Processes, rule: str, title: str, advice: str) -> Iterator[Finding]:
        if self.stakes:
            pid = min(self.stakes, key=lambda each: (-self.stakes[each], host.label(each)))
            evidence, sites = self.describe(pid)
            where, span = host.label(pid), host.spans[pid]
            yield Finding(
                rule, title, evidence, advice, self.stakes[pid], where, span, len(self.stakes), sites
            )


def counted(parts: Parts, pid: int, weight: pl.Expr = _ONE) -> pl.DataFrame:
    """Returns the ``count`` of a process's rows by name and site."""
    own = (each.filter(pid=pid).with_columns(count=weight.cast(pl.Int128)) for each in parts)
    return reduced(own, ["name", "site"], pl.sum("count"))


def _ranked(counts: pl.DataFrame, column: str) -> pl.DataFrame:
    return counts.group_by(column).agg(pl.sum("count")).sort("count", column, descending=[True, False])


def commonest(counts: pl.DataFrame) -> str:
    ranked = _ranked(counts, "name")
    listed = [f"{shortened(name, 80)} x{count}" for name, count in ranked.head(3).rows()]
    return ", ".join(listed) + (f" and {ranked.height - 3} more" if ranked.height > 3 else "")


def commonest_sites(*counts: pl.DataFrame) -> list[str]:
    return _ranked(pl.concat(counts).drop_nulls("site"), "site")["site"].head(3).to_list()


def rounds(parts: Parts) -> dict[int, int]:
    """Returns how many values of ``round`` each pid has. The rows are in the order of both."""
    is_new = PID.ne_missing(PID.shift()) | pl.col("round").ne_missing(pl.col("round").shift())
    marked = continued((each.select("pid", "round") for each in parts), count=is_new.cast(pl.Int64))
    return dict(reduced(marked, ["pid"], pl.sum("count")).iter_rows())
