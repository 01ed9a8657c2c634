"""Finds each thread's outermost calls ("steps"), and credits them with the work of the calls inside."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from thapi_py.analysis import lanes
from thapi_py.analysis.advice.inputs import THREAD, matching
from thapi_py.analysis.advice.links import Links
from thapi_py.analysis.long_rows import Rows, aligned, reduced
from thapi_py.base.parallel import Progress

_STEP, _ROLE = pl.col("step"), pl.col("role")
IS_MESSAGE = _ROLE.is_in(["mpi_wait", "mpi_post"]).fill_null(False)
# These calls may launch kernels that have no commands of their own, so they are recognised by name.
_HIDES_KERNELS = "Graph|CommandBuffer|target_submit"
_MAY_LAUNCH = "Launch|Kernel|Task|CommandLists"
_COUNTS = (pl.sum("steps", "failed", "launches", "timed", "maps"), pl.min("first"), pl.max("last", "end"))


class Steps:
    """``commanders`` are the pids that have commands.

    ``rows`` has the steps by process, thread and time, with the columns of their calls and these:

    - ``launches`` marks kernel launches, ``has_kernels`` those with commands, and ``more`` other commands.
    - ``kernel``, ``began`` and ``ended`` are set if the step issued one timed kernel and nothing else. A
      kernel's first launch may compile or load it, and is left out. So is a graph, even of one kernel.

    ``copies`` has the copies in that order, with their step's columns and ``round``. A round ends at the
    thread's next kernel or message, which may need what was copied.
    """

    def __init__(self, links: Links, commanders: pl.Series, on_progress: Progress) -> None:
        self.rows, self.copies = Rows(on_progress), Rows(on_progress)
        self.stray_copies = links.stray_copies
        self.first_launches = Rows(on_progress)  # pid, kernel, start: the earliest of each part
        self._commanders = commanders.implode()
        self._seen = pl.DataFrame(schema={"pid": pl.Int32, "kernel": pl.Categorical})
        self._thread, self._round = None, 0
        # By pid, role and error. ``first`` and ``last`` are starts.
        self.counts = reduced(
            (self._add(*each) for each in _whole_steps(links)), ["pid", "role", "error"], *_COUNTS
        )

    def _add(self, steps: pl.DataFrame, kernels: pl.DataFrame, copies: pl.DataFrame) -> pl.DataFrame:
        kernels = kernels.hstack(steps.select("pid", "start")[kernels["step"]])
        self.first_launches.add(kernels.group_by("pid", "kernel").agg(pl.min("start")))
        launched = pl.concat([self._seen, kernels.select("pid", "kernel")])
        is_first = launched.select(pl.struct(pl.all()).is_first_distinct()).to_series()
        lone = kernels.filter(
            ~is_first[self._seen.height :], _STEP.is_unique(), pl.col("ended").is_not_null()
        )
        self._seen = launched.filter(is_first, pl.col("pid") == pl.col("pid").last())

        names = steps["name"]
        by_name = ~pl.col("pid").is_in(self._commanders) & matching(names, _MAY_LAUNCH)
        by_name = (by_name | matching(names, _HIDES_KERNELS)) & _ROLE.eq_missing("issue")
        has_kernels = _STEP.is_in(kernels["step"].implode())
        is_single = ~(steps["more"] | matching(names, "Graph"))
        lone = lone.select("step", "kernel", "began", "ended").filter(is_single[lone["step"]])
        steps = steps.with_columns(has_kernels=has_kernels, launches=has_kernels | by_name)
        steps = steps.join(lone, on="step", how="left", maintain_order="left")

        is_other = THREAD.ne_missing(THREAD.shift(fill_value=self._thread))
        number = (pl.col("launches") | IS_MESSAGE | is_other).cast(pl.Int64).cum_sum() + self._round
        steps = steps.with_columns(_STEP.cast(pl.Int64) + self.rows.height, round=number)
        if steps.height:
            self._thread, self._round = steps[-1].select(THREAD, "round").row(0)
        own = steps.select("step", "name", "start", "end", "site", "launches", "round")[copies["step"]]
        self.copies.add(copies.drop("step").hstack(own))
        self.rows.add(steps.drop("round"))
        return steps.select(
            *("pid", "role", "error", "end", pl.col("failed", "launches").cast(pl.Int64)),
            steps=pl.lit(1, pl.Int64),
            timed=pl.col("ended").is_not_null().cast(pl.Int64),
            maps=(pl.col("name") == "clEnqueueMapBuffer").cast(pl.Int64),
            first="start",
            last="start",
        )


def _whole_steps(links: Links) -> Iterator[list[pl.DataFrame]]:
    """Yields steps, their kernels and their copies, each with the ``step``'s index in its part.

    Nesting comes from times, not depth.
    """
    rests: list[pl.DataFrame] = []
    for parts, bound in aligned(links.calls, links.kernels, links.copies):
        if rests:
            parts = [pl.concat(each, rechunk=True) for each in zip(rests, parts, strict=True)]
        end = lanes.place(THREAD, pl.col("end"))
        is_outermost = parts[0].select((end.cum_max().shift() < end).fill_null(True)).to_series()
        if bound is not None and is_outermost.len():  # the last step may go on in the next part
            last = parts[0]["at"][is_outermost.arg_true()[-1]]
            cuts = [(each, each["at"].search_sorted(last, "left")) for each in parts]
            parts, rests = [each[:cut] for each, cut in cuts], [each[cut:] for each, cut in cuts]
            is_outermost = is_outermost[: parts[0].height]
        calls = parts[0].with_columns(step=is_outermost.cum_sum() - 1)
        more = _STEP.is_in(calls["step"].filter(calls["more"]).implode())
        numbers = calls.select("call", "step")
        yield [
            calls.filter(is_outermost).with_columns(more=more).drop("at", "call"),
            *(each.drop("at").join(numbers, on="call").drop("call").sort("step") for each in parts[1:]),
        ]
