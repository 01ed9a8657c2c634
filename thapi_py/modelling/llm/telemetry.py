"""The samples of device memory and its traffic, from a trace of ``iprof -s``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import polars as pl

from thapi_py.base.parallel import Progress
from thapi_py.counters.gpu import devices
from thapi_py.ingest import ReadOptions, pipeline
from thapi_py.ingest.whole_tables import for_tables
from thapi_py.store.sources import TraceFiles
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostics
from thapi_py.tables.schemas import SAMPLES

METRICS = ("rdmem", "wrmem", "dram", "actmem", "peakmem")


class Telemetry(NamedTuple):
    samples: pl.DataFrame  # rows of ``schemas.SAMPLES``
    products: Mapping[tuple[str | None, str], devices.Device]  # by host and device, where it is a known GPU


def of_trace(files: TraceFiles, options: ReadOptions, on_progress: Progress) -> tuple[Telemetry, Diagnostics]:
    def collect(batches: Iterator[Batch]) -> list[pl.DataFrame]:
        wanted = pl.col("metric").is_in(METRICS)
        return [rows.filter(wanted).collect() for batch in batches for rows in batch.public("samples")]

    outcome = pipeline.fold(files, collect, for_tables(options, ["samples"]), on_progress)
    samples = pl.concat([SAMPLES.to_frame(), *(rows for each in outcome.results for rows in each)])
    used: dict[str | None, set[devices.Device | None]] = {}
    for (host, _), names in outcome.device_names.items():
        used.setdefault(host, set()).update(map(devices.named, names))
    products = {}
    # Samples have no product names, and number the devices in another way than the program does. So a name
    # serves only where the program used one kind of GPU on that host.
    for host, device in samples.select("host", "device").unique().iter_rows():
        match list(used.get(host, ())):
            case [devices.Device() as product] if device.startswith(_vendor(product)):
                products[host, device] = product
    return Telemetry(samples, products), outcome.diagnostics


def _vendor(product: devices.Device) -> str:
    return "amd" if (product.architecture or "").startswith("gfx") else "nvidia"
