"""Where Spyre's runtime puts its files."""

from __future__ import annotations

import glob
import itertools
import os

from thapi_py.telemetry.source import Absent

_BUS_ID = "%BUSID"
_ANY_BUS_ID = "hhhh:hh:hh.h".replace("h", "[0-9a-fA-F]")


def metric_files(given: tuple[str, ...]) -> list[str]:
    """Returns a metric file's path for each device. It need not exist yet, as the workload creates it."""
    named = os.environ.get("AIUSMI_METRIC_FILE") or os.environ.get("SPYRE_METRIC_PATH")
    templates = given or (named or f"/tmp/metrics.{_BUS_ID}",)
    paths = [path for template in templates for path in _expanded(template)]
    if not paths:
        raise Absent(f"Spyre metric files (no {', '.join(templates)})")
    return list(dict.fromkeys(paths))


def memory_log(index: int) -> str:
    return os.path.join(os.environ.get("MEMORY_TRACKING_FOLDER") or "/tmp/memtrack", f"memory_{index}.log")


def _expanded(template: str) -> list[str]:
    if _BUS_ID not in template:
        return [template]
    known = [template.replace(_BUS_ID, each) for each in _bus_ids()]
    return known or sorted(glob.glob(glob.escape(template).replace(_BUS_ID, _ANY_BUS_ID)))


def _bus_ids() -> list[str]:
    if listed := os.environ.get("PCIDEVICE_IBM_COM_AIU_PF", "").replace(",", " ").split():
        return listed
    size = os.environ.get("AIU_WORLD_SIZE", "")
    ranks = range(int(size) if size.isdecimal() else 0)
    return list(itertools.takewhile(bool, (os.environ.get(f"AIU_WORLD_RANK_{rank}", "") for rank in ranks)))
