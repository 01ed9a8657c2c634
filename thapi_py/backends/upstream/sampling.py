"""Imports upstream's telemetry: Sysman structs and CXI counters, or the values condensed from them."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from thapi_py.backends.base import Context, Importer, Records
from thapi_py.reader.plan import Field, Part, Record, signed, text
from thapi_py.tables.batch import Batch

_ENGINES = {1: "compute", 3: "copy"}  # zes_engine_group_t
_PART = ["host", "index", "handle"]


def _member(struct: str, offset: int, size: int = 8) -> Field:
    return Field(f"{struct}_val", Part.BYTES, offset, size)


def _ze(event: str, handle: str, **columns: Field) -> Record:
    return Record(
        [f"lttng_ust_ze_sampling:{event}"], {"root": Field("hDevice"), "handle": Field(handle), **columns}
    )


def _real(name: str) -> Field:
    return Field(name, format="g")


def _condensed(event: str, handle: str, sub: str, **columns: Field) -> Record:
    where = {"index": Field("deviceIdx"), "handle": Field(handle), "sub": Field(sub)}
    return Record([f"sampling:{event}"], {"host": text("hostname"), "ts": signed("ts"), **where, **columns})


def _rise(column: str) -> pl.Expr:
    """Returns a counter's increase since the previous sample, or null across a reset."""
    rise = pl.col(column).cast(pl.Int128).diff().over(_PART)
    return pl.when(rise >= 0).then(rise.cast(pl.Float64))


def _rate(column: str) -> pl.Expr:
    """Returns a counter's increase per second. ``stamp`` is in microseconds, or 0 if stock LTTng cut it."""
    is_sound = (_rise("stamp") > 0) & (pl.col("stamp").shift().over(_PART) > 0)
    return pl.when(is_sound).then(_rise(column) * 1e6 / _rise("stamp"))


def _samples(rows: pl.DataFrame, port: bool = False, **metrics: pl.Expr) -> pl.LazyFrame:
    """Returns sample rows. Like parts of one sub-device are numbered, so that each has its own series."""
    number = pl.col("handle").rank("dense").over("host", "index", "sub")
    part = (
        pl.format("/port{}", number - 1) if port else pl.when(number > 1).then(pl.format("/{}", number - 1))
    )
    device = pl.concat_str(pl.lit("intel"), "index", pl.format(".{}", "sub"), part, ignore_nulls=True)
    values = {name: each.cast(pl.Float64) for name, each in metrics.items()}
    wide = rows.select("host", "time", device=device, **values)
    long = wide.unpivot(index=["host", "time", "device"], variable_name="metric")
    return long.filter(pl.col("value").is_finite()).lazy()


def _by_power_domain(rows: pl.DataFrame) -> pl.DataFrame:
    """Converts a power domain to a sub-device: domain 0 is the whole device, and N is sub-device N - 1."""
    return rows.with_columns(sub=pl.when(pl.col("sub") > 0).then(pl.col("sub").cast(pl.Int64) - 1))


class _Held(Importer):
    """Holds all records until the end of the trace: rates need the previous sample, and samples are few."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._seen: dict[Record, list[pl.DataFrame]] = {record: [] for record in self.records}

    def feed(self, records: Records) -> Batch:
        for record, seen in self._seen.items():
            if records[record].height or not seen:
                seen.append(records[record])
        return Batch()

    def finish(self) -> Batch:
        return Batch(samples=list(self._frames()))

    def _frames(self) -> Iterator[pl.LazyFrame]:
        raise NotImplementedError


class RawSampling(_Held):
    PROVIDERS = frozenset({"lttng_ust_ze_sampling", "lttng_ust_cxi_sampling"})

    DEVICES = _ze("deviceProperties", "hDevice", index=Field("deviceIdx"))
    ENERGY = _ze(
        "gpu_energy",
        "hPowers",
        sub=Field("domainIdx"),
        count=_member("pEnergyCounter", 0),
        stamp=_member("pEnergyCounter", 8),
    )
    FREQUENCY = _ze(
        "gpu_frequency",
        "hFrequency",
        sub=Field("domainIdx"),
        actual=Field("pFreqState_val", Part.BYTES, 48, 8, "g"),
    )
    ENGINES = _ze(
        "engineProperties",
        "hEngines",
        type=_member("pEngineProperties", 16, 4),
        sub=_member("pEngineProperties", 24, 4),
    )
    ACTIVITY = _ze(
        "engineStats", "hEngines", count=_member("pEngineStats", 0), stamp=_member("pEngineStats", 8)
    )
    MODULES = _ze("memoryProperties", "hMemModule", sub=_member("pMemModuleProperties", 24, 4))
    MEMORY = _ze(
        "memStats",
        "hMemModule",
        free=_member("pMemState", 24),
        size=_member("pMemState", 32),
        **{name: _member("pMemBandwidth", 8 * at) for at, name in enumerate(["rd", "wr", "most", "stamp"])},
    )
    PORTS = _ze("fabricPortProperties", "hFabricPort", sub=_member("pFabricPortProperties", 276, 4))
    LINKS = _ze(
        "fabricPort",
        "hFabricPort",
        **{name: _member("pFabricPortThroughput", 8 * at) for at, name in enumerate(["stamp", "rx", "tx"])},
    )
    NIC = Record(
        ["lttng_ust_cxi_sampling:cxi"],
        {"device": text("interface_name"), "metric": text("counter"), "value": Field("value")},
    )
    records = (DEVICES, ENERGY, FREQUENCY, ENGINES, ACTIVITY, MODULES, MEMORY, PORTS, LINKS, NIC)

    def _rows(self, record: Record, properties: Record | None = None) -> pl.DataFrame:
        rows = pl.concat(self._seen[record]).with_columns(host=pl.lit(self.context.host, pl.String))
        for known, keys in ((self.DEVICES, ["pid", "root"]), (properties, ["pid", "root", "handle"])):
            if known:
                columns = [name for name in known.columns if name not in ("root", "handle")]
                facts = pl.concat(self._seen[known]).select(*keys, *columns).unique(keys, keep="last")
                rows = rows.join(facts, on=keys, maintain_order="left")
        return rows

    def _frames(self) -> Iterator[pl.LazyFrame]:
        energy = _by_power_domain(self._rows(self.ENERGY)).filter(pl.col("stamp") > 0)
        energy = energy.with_columns(rise=_rise("count").fill_null(0))
        yield _samples(energy, pwr=_rate("count") / 1e6, energy=pl.col("rise").cum_sum().over(_PART) / 1e6)
        yield _samples(self._rows(self.FREQUENCY).filter(pl.col("actual") > 0), freq=pl.col("actual"))
        activity = self._rows(self.ACTIVITY, self.ENGINES)
        for kind, name in _ENGINES.items():
            yield _samples(activity.filter(type=kind), False, **{name: _rate("count") / 1e4})
        size = pl.col("size")
        used = pl.when(size > 0, size >= pl.col("free")).then(size - pl.col("free"))
        yield _samples(
            self._rows(self.MEMORY, self.MODULES),
            rdmem=_rate("rd"),
            wrmem=_rate("wr"),
            dram=100 * (_rate("rd") + _rate("wr")) / pl.col("most"),
            actmem=used,
            memuse=100.0 * used / size,
        )
        # The timestamp is first in this struct, so a truncated one keeps it and has counters of zero.
        links = self._rows(self.LINKS, self.PORTS).filter(pl.max_horizontal("rx", "tx").max().over(_PART) > 0)
        yield _samples(links, True, rdrdma=_rate("rx"), wrrdma=_rate("tx"))
        count = pl.col("value").cast(pl.Int128)
        rise = count.diff().clip(lower_bound=0).fill_null(0).cum_sum().over("device", "metric")
        yield pl.concat(self._seen[self.NIC]).with_columns(value=rise.cast(pl.Float64)).lazy()


class CondensedSampling(_Held):
    POWER = _condensed("power", "hPower", "domain", value=Field("power"))
    FREQUENCY = _condensed("frequency", "hFrequency", "domain", value=Field("frequency"))
    COMPUTE = _condensed("computeEU", "hEngine", "subDevice", value=_real("activeTime"))
    COPY = _condensed("copyEU", "hEngine", "subDevice", value=_real("activeTime"))
    LINKS = _condensed(
        "fabricPort", "hFabricPort", "subDevice", rx=_real("rxThroughput"), tx=_real("txThroughput")
    )
    MEMORY = _condensed(
        "memModule", "hMemModule", "subDevice", share=_real("pBandwidth"), used=_real("occupancy")
    )
    NIC = Record(
        ["sampling:nic"],
        {"host": text("hostname"), "ts": signed("ts"), **RawSampling.NIC.columns},
    )
    records = (POWER, FREQUENCY, COMPUTE, COPY, LINKS, MEMORY, NIC)
    EVENTS = frozenset(event for record in records for event in record.events)

    def _rows(self, record: Record) -> pl.DataFrame:
        return pl.concat(self._seen[record]).with_columns(time="ts").sort("time", maintain_order=True)

    def _frames(self) -> Iterator[pl.LazyFrame]:
        value = pl.col("value")
        # Upstream timestamps a power value at the start of its interval.
        joules = (value.shift() * (pl.col("time").diff() / 1e9)).fill_null(0).cum_sum().over(_PART)
        yield _samples(_by_power_domain(self._rows(self.POWER)), pwr=value, energy=joules)
        yield _samples(self._rows(self.FREQUENCY).filter(value.is_between(1, 2**32)), freq=value)
        yield _samples(self._rows(self.COMPUTE), compute=value)
        yield _samples(self._rows(self.COPY), copy=value)
        yield _samples(self._rows(self.LINKS), True, rdrdma=pl.col("rx") * 1e6, wrrdma=pl.col("tx") * 1e6)
        yield _samples(self._rows(self.MEMORY), dram=100 * pl.col("share"), memuse=pl.col("used"))
        yield self._rows(self.NIC).lazy()
