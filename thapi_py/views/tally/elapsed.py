"""The run's elapsed time, as a sentence. It has no bar, by which scripts know a line of upstream's tables."""

from __future__ import annotations

from thapi_py.analysis.tally.elapsed import Run
from thapi_py.base import units


def sentence(run: Run) -> str:
    text = f"Elapsed: {units.time(run.elapsed)} wall time"
    text += "" if run.cpu is None else f", {units.time(run.cpu)} CPU time"
    if run.inside_calls is None or run.outside_calls is None:
        return text

    def share(part: int) -> str:
        return f"{units.time(part)} ({part / max(run.elapsed, 1):.1%})"

    least, most = ("", "") if run.is_whole else ("at least ", "at most ")
    text += (
        f"; {least}{share(run.inside_calls)} inside traced calls, {most}{share(run.outside_calls)} outside"
    )
    return text + (f", as a mean of {run.ranks:,} ranks" if run.ranks > 1 else "")
