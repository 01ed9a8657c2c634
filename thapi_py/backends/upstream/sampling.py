"""Imports upstream's telemetry: Sysman structs and CXI counters, or the values condensed from them."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import polars as pl

from thapi_py.backends.base import Context, Importer, Records
from thapi_py.reader.plan import Field, Part, Record, signed, text
from thapi_py.tables import slices, spill
from thapi_py.tables.batch import Batch
from thapi_py.tables.schemas import SAMPLES, conform

_ENGINES = {1: "compute", 3: "copy"}  # zes_engine_group_t
_PART = ["host", "index", "handle"]
_NIC = ["device", "metric"]
_WINDOW = 1 << 17  # records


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


def _total(increase: pl.Expr, keys: list[str]) -> pl.Expr:
    """Returns a running sum, which goes on from the ``total`` of a row of the window before."""
    return pl.coalesce("total", increase.fill_null(0).cast(pl.Float64)).cum_sum().over(keys)


class _Series(NamedTuple):
    """How the rows of a record become samples. Without ``metrics``, they name their device and metric."""

    record: Record
    rows: Callable[[pl.DataFrame], pl.DataFrame]  # keeps those that count, and looks at no other row
    metrics: dict[str, pl.Expr]
    total: pl.Expr | None = None  # a column that the metrics may use
    is_port: bool = False
    is_alive: pl.Expr | None = None  # a part has samples only if this holds of one of its rows


def _devices(rows: pl.DataFrame, series: _Series) -> pl.DataFrame:
    """Names the parts. Like parts of one sub-device are numbered, so that each has its own series."""
    if series.is_alive is not None:
        rows = rows.filter(series.is_alive.any().over(_PART))
    number = pl.col("handle").rank("dense").over("host", "index", "sub")
    further = pl.when(number > 1).then(pl.format("/{}", number - 1))
    part = pl.format("/port{}", number - 1) if series.is_port else further
    device = pl.concat_str(pl.lit("intel"), "index", pl.format(".{}", "sub"), part, ignore_nulls=True)
    return rows.select(*_PART, "sub", device=device).unique()


class _Converter:
    """Converts a record's windows in turn. A rate needs the row before, so it keeps each part's last."""

    def __init__(self, series: _Series, kinds: pl.DataFrame) -> None:
        self._series, self._last = series, list[pl.DataFrame]()
        self._devices = _devices(series.rows(kinds), series) if series.metrics else None

    def samples(self, window: pl.DataFrame) -> pl.LazyFrame:
        series = self._series
        rows = series.rows(window).with_columns(is_new=True, total=pl.lit(None, pl.Float64))
        if self._devices is not None:
            rows = rows.join(self._devices, on=[*_PART, "sub"], nulls_equal=True, maintain_order="left")
        rows = pl.concat([*self._last, rows])
        rows = rows if series.total is None else rows.with_columns(total=series.total)
        last = rows.unique(_PART if series.metrics else _NIC, keep="last")
        self._last = [last.with_columns(is_new=False)]
        if not series.metrics:
            counts = rows if series.total is None else rows.with_columns(value="total")
            return conform(counts.filter("is_new").lazy(), SAMPLES)
        values = {name: each.cast(pl.Float64) for name, each in series.metrics.items()}
        wide = rows.select("host", "time", "device", "is_new", **values).filter("is_new").drop("is_new")
        long = wide.unpivot(index=["host", "time", "device"], variable_name="metric")
        return conform(long.filter(pl.col("value").is_finite()).lazy(), SAMPLES)


def _by_power_domain(rows: pl.DataFrame) -> pl.DataFrame:
    """Converts a power domain to a sub-device: domain 0 is the whole device, and N is sub-device N - 1."""
    return rows.with_columns(sub=pl.when(pl.col("sub") > 0).then(pl.col("sub").cast(pl.Int64) - 1))


class _Windowed(Importer):
    """Keeps the records until the trace ends, since a part's name depends on the others. Many go to disk."""

    # What tells rows apart, besides their part, for a ``_Series`` to choose parts by.
    TRAITS: Mapping[Record, pl.Expr] = {}

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._held: dict[Record, list[pl.DataFrame]] = {record: [] for record in self.records}
        self._kinds: dict[Record, pl.DataFrame] = {}  # the last row of each part and trait
        self._spilled: dict[Record, spill.Buckets] = {}
        self._windows, self._files = 0, contextlib.ExitStack()
        weakref.finalize(self, self._files.close)  # a lazy frame may need them for as long as it lives

    def feed(self, records: Records) -> Batch:
        for record, held in self._held.items():
            if records[record].height or not held:
                held.append(records[record])
        if sum(each.height for held in self._held.values() for each in held) > _WINDOW:
            with spill.writing():
                self._spill()
        return Batch()

    def _taken(self) -> dict[Record, pl.DataFrame]:
        window = {record: pl.concat(held) for record, held in self._held.items()}
        for record, rows in window.items():
            keys = [each for each in ("pid", "root", *_PART, "sub", *_NIC) if each in rows.columns]
            trait = self.TRAITS.get(record, pl.lit(True))
            both = pl.concat([self._kinds.get(record, rows.clear()), rows]).with_columns(trait=trait)
            self._kinds[record] = both.unique([*keys, "trait"], keep="last", maintain_order=True).drop(
                "trait"
            )
            self._held[record] = [rows.clear()]
        return window

    def _spill(self) -> None:
        for record, rows in self._taken().items():
            if record not in self._spilled:
                self._spilled[record] = spill.Buckets(
                    spill.scratch_file(self._files), rows.schema, pl.col("at")
                )
            self._spilled[record].add(rows.with_columns(at=self._windows))
        self._windows += 1

    def finish(self) -> Batch:
        last = self._taken()

        def windows(_: object = None) -> Iterator[pl.LazyFrame]:
            converters = [
                (each.record, _Converter(each, self._kinds[each.record])) for each in self._series()
            ]
            for at in range(self._windows + 1):
                yield pl.concat(
                    converter.samples(self._spilled[record].read(at) if at < self._windows else last[record])
                    for record, converter in converters
                ).sort("time", maintain_order=True)

        return Batch(samples=[slices.deferred(windows, SAMPLES)] if self._windows else list(windows()))

    def _series(self) -> Iterator[_Series]:
        raise NotImplementedError


class RawSampling(_Windowed):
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
    TRAITS: Mapping[Record, pl.Expr] = {
        ENERGY: pl.col("stamp") > 0,
        FREQUENCY: pl.col("actual") > 0,
        # The timestamp is first in this struct, so a truncated one keeps it and has counters of zero.
        LINKS: pl.max_horizontal("rx", "tx") > 0,
    }

    def _known(self, rows: pl.DataFrame, properties: Record | None = None) -> pl.DataFrame:
        rows = rows.with_columns(host=pl.lit(self.context.host, pl.String))
        for known, keys in ((self.DEVICES, ["pid", "root"]), (properties, ["pid", "root", "handle"])):
            if known:
                columns = [name for name in known.columns if name not in ("root", "handle")]
                facts = self._kinds[known].select(*keys, *columns).unique(keys, keep="last")
                rows = rows.join(facts, on=keys, maintain_order="left")
        return rows

    def _engines(self, kind: int) -> Callable[[pl.DataFrame], pl.DataFrame]:
        return lambda rows: self._known(rows, self.ENGINES).filter(type=kind)

    def _series(self) -> Iterator[_Series]:
        yield _Series(
            self.ENERGY,
            lambda rows: _by_power_domain(self._known(rows)).filter(self.TRAITS[self.ENERGY]),
            {"pwr": _rate("count") / 1e6, "energy": pl.col("total") / 1e6},
            _total(_rise("count"), _PART),
        )
        yield _Series(
            self.FREQUENCY,
            lambda rows: self._known(rows).filter(self.TRAITS[self.FREQUENCY]),
            {"freq": pl.col("actual")},
        )
        for kind, name in _ENGINES.items():
            yield _Series(self.ACTIVITY, self._engines(kind), {name: _rate("count") / 1e4})
        size = pl.col("size")
        used = pl.when(size > 0, size >= pl.col("free")).then(size - pl.col("free"))
        memory = {
            "rdmem": _rate("rd"),
            "wrmem": _rate("wr"),
            "dram": 100 * (_rate("rd") + _rate("wr")) / pl.col("most"),
            "actmem": used,
            "memuse": 100.0 * used / size,
        }
        yield _Series(self.MEMORY, lambda rows: self._known(rows, self.MODULES), memory)
        yield _Series(
            self.LINKS,
            lambda rows: self._known(rows, self.PORTS),
            {"rdrdma": _rate("rx"), "wrrdma": _rate("tx")},
            is_port=True,
            is_alive=self.TRAITS[self.LINKS],
        )
        rise = pl.col("value").cast(pl.Int128).diff().clip(lower_bound=0)
        host = pl.lit(self.context.host, pl.String)
        yield _Series(self.NIC, lambda rows: rows.with_columns(host=host), {}, _total(rise, _NIC))


class CondensedSampling(_Windowed):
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
    TRAITS: Mapping[Record, pl.Expr] = {FREQUENCY: pl.col("value").is_between(1, 2**32)}

    def _series(self) -> Iterator[_Series]:
        def timed(rows: pl.DataFrame) -> pl.DataFrame:
            return rows.with_columns(time="ts").sort("time", maintain_order=True)

        value, is_sound = pl.col("value"), self.TRAITS[self.FREQUENCY]
        # Upstream timestamps a power value at the start of its interval.
        joules = _total(value.shift() * (pl.col("time").diff() / 1e9), _PART)
        power = {"pwr": value, "energy": pl.col("total")}
        yield _Series(self.POWER, lambda rows: _by_power_domain(timed(rows)), power, joules)
        yield _Series(self.FREQUENCY, lambda rows: timed(rows).filter(is_sound), {"freq": value})
        yield _Series(self.COMPUTE, timed, {"compute": value})
        yield _Series(self.COPY, timed, {"copy": value})
        links = {"rdrdma": pl.col("rx") * 1e6, "wrrdma": pl.col("tx") * 1e6}
        yield _Series(self.LINKS, timed, links, is_port=True)
        yield _Series(self.MEMORY, timed, {"dram": 100 * pl.col("share"), "memuse": pl.col("used")})
        yield _Series(self.NIC, timed, {})
