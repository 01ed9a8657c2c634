"""Turns the tables into a timeline: chooses the tracks, and the arguments of each slice.

A command reaches the tables when its timing does, which may be long after its call. So the trace is read
twice: ``gather`` puts commands and transfers aside, and ``write_calls`` gives each call its own.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import polars as pl

from thapi_py.base.extensions import Layout
from thapi_py.registry import BACKENDS, MARKERS
from thapi_py.tables import schemas, texts
from thapi_py.tables.batch import Batch
from thapi_py.tables.naming import command_names
from thapi_py.tables.spill import Buckets, hashed
from thapi_py.views.timeline.perfetto import File, Sequence, TrackPath

CALLS_PER_BUCKET = 1 << 17
_MESSAGES = pl.Schema({"call": pl.UInt64, "messages": pl.UInt64, "sent": pl.Int64})
_THREAD_TRACKS = ("", " regions", " unfinished")
_TRANSFERS = pl.Schema({"call": pl.UInt64, "raw_name": pl.String, "bytes": pl.Int64, "direction": pl.String})
_COMMANDS = pl.Schema(
    {name: dtype for name, dtype in schemas.SIZED_DEVICE.items() if name not in ("source", "destination")}
    | {"direction": pl.String()}
)
_DIRECTION = pl.coalesce(pl.format("{} to {}", "source", "destination"), "to " + pl.col("destination"))
_CALL_ARGUMENTS = ("result", "error", "bytes", "direction", "region", "site")
_POLL_ARGUMENTS = ("count", "min_duration", "max_duration")  # of a row that stands for several calls
_COMMAND_ARGUMENTS = ("kind", "bytes", "direction", "geometry", "region", "site")
_FIRST_FLOW = pl.col("call").hash() // 2  # the halving leaves room for a call's other commands

Row = Mapping[str, Any]


class Timeline:
    """``in_step`` says that a call's transfers come in the order of its commands, as our tracers' do."""

    def __init__(
        self,
        file: File,
        scratch: Iterable[IO[bytes]],
        backends: Collection[str],
        *,
        in_step: bool = True,
        long_copy_names: bool = False,
    ) -> None:
        self._file, self._shared = file, Sequence(file)
        by_call = functools.partial(Buckets, bucket=pl.col("call") // CALLS_PER_BUCKET)
        self._commands, self._transfers, self._messages = map(
            by_call, scratch, (_COMMANDS, _TRANSFERS, _MESSAGES)
        )
        self._arrows = 0
        self._hidden = [each.name for each in BACKENDS if each.name not in backends]
        self._in_step, self._long_copy_names = in_step, long_copy_names
        self.left_out: set[str] = set()

    def add_messages(self, messages: pl.DataFrame) -> None:
        """Call this before write_calls. An arrow goes from a send to the call that ended its receive."""
        rows = messages.filter(pl.col("send_call") != pl.col("completion_call"))
        # The first bit keeps these ids apart from the commands', and the last tells the two ends apart.
        flow = pl.lit(2**63, pl.UInt64) + 2 * (pl.int_range(pl.len(), dtype=pl.UInt64) + self._arrows)
        self._messages.add(rows.select(call="send_call", messages=flow, sent=pl.lit(None, pl.Int64)))
        self._messages.add(rows.select(call="completion_call", messages=flow + 1, sent="sent"))
        self._arrows += rows.height

    def gather(self, batches: Iterator[Batch]) -> None:
        for batch in batches:
            for frame in batch.device:
                commands = self._shown(_directed(frame, _COMMANDS))
                self._commands.add(commands)
                if commands["call"].has_nulls():
                    self._write_commands(commands.filter(pl.col("call").is_null()), _TRANSFERS.to_frame())
            for frame in batch.traffic:
                self._transfers.add(_directed(frame, _TRANSFERS))
            for frame in batch.samples:
                samples = frame.drop_nulls(["time", "value"]).with_columns(
                    start="time", track=hashed("host", "device", "metric")
                )
                self._shared.write(samples.collect(engine="in-memory"), Layout.COUNTER, _counter_path)

    def write_calls(self, batches: Iterator[Batch]) -> None:
        """Each batch is encoded and written, without the GIL, while the next is prepared."""
        sequence = Sequence(self._file)
        with ThreadPoolExecutor(1) as writer:
            written = writer.submit(lambda: None)
            for rows in self._calls(batches):
                own = tuple(schemas.ARGUMENTS) if "signature" in rows.columns else ()
                polls = _POLL_ARGUMENTS if rows["count"].count() else ()
                arguments = (*(["messages", "sent"] if self._arrows else []), *_CALL_ARGUMENTS, *polls, *own)
                written.result()
                written = writer.submit(sequence.write, rows, Layout.NESTED, _thread_path, arguments)
            written.result()

    def _calls(self, batches: Iterator[Batch]) -> Iterator[pl.DataFrame]:
        links_of = functools.lru_cache(4)(self._links)
        # Ranges need not nest with calls, and what has no end would take that of the call around it.
        part = (
            pl.when(pl.col("duration").is_null())
            .then(2)
            .otherwise(pl.col("backend").is_in(MARKERS).fill_null(False).cast(pl.Int32))
        )
        for batch in batches:
            if not batch.calls:
                continue
            calls = (
                pl.concat(batch.calls, how="diagonal")
                .drop(pl.selectors.ends_with("depth"))
                .drop_nulls("start")
            )
            if len(batch.calls) > 1:
                calls = calls.sort(pl.col("start") + pl.col("duration"), maintain_order=True)
            rows = self._shown(
                calls.with_columns(part=part, error=pl.when("error").then(True))
                .with_columns(pl.when(pl.col("count") > 1).then(pl.col(_POLL_ARGUMENTS)))
                .with_columns(track=hashed("host", "pid", "tid", "part"))
                .collect(engine="in-memory")
            )
            if rows.height:
                links = pl.concat(map(links_of, (rows["id"] // CALLS_PER_BUCKET).unique().sort()))
                yield rows.join(links, left_on="id", right_on="call", how="left", maintain_order="left")

    def write_commands(self) -> None:
        """Call this after write_calls: if two slices start together, an arrow leaves the first written."""
        for bucket in self._commands.buckets():
            self._write_commands(self._commands.read(bucket), self._transfers.read(bucket))

    def _shown(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self._hidden:
            return rows
        is_hidden = rows["backend"].is_in(self._hidden).fill_null(False)
        self.left_out.update(rows["backend"].filter(is_hidden).unique())
        return rows.filter(~is_hidden)

    def _links(self, bucket: int) -> pl.DataFrame:
        """Returns the flow arrows, bytes and direction of each call in the bucket."""
        commands = self._commands.read(bucket, ["call", "duration"]).lazy().drop_nulls("duration")
        arrows = commands.group_by("call").agg(flows=pl.len().cast(pl.UInt64)).with_columns(flow=_FIRST_FLOW)
        direction = pl.col("direction")
        moved = (
            self._transfers.read(bucket, ["call", "bytes", "direction"])
            .lazy()
            .group_by("call")
            .agg(pl.col("bytes").sum(), direction.first(), directions=direction.n_unique())
            .select("call", "bytes", pl.when(pl.col("directions") == 1).then(direction))
        )
        links = arrows.join(moved, on="call", how="full", coalesce=True)
        if self._arrows:
            messages = self._messages.read(bucket).lazy().group_by("call").agg("messages", pl.max("sent"))
            links = links.join(messages, on="call", how="full", coalesce=True)
        return links.collect(engine="in-memory")

    def _write_commands(self, commands: pl.DataFrame, transfers: pl.DataFrame) -> None:
        # Where only the call and the name link a transfer to its command, equal names match in order.
        namesakes = ["call", "namesake"]
        if commands["knows_size"].all(ignore_nulls=False):
            transfers = transfers.clear()
        namesake = texts.key("raw_name") if transfers.height else pl.lit(None, pl.Categorical)
        transfers = transfers.with_columns(namesake=namesake).drop("raw_name")
        if not self._in_step:
            transfers = transfers.filter(pl.col("bytes").n_unique().over(namesakes) == 1)
        is_simple = (
            commands["call"].n_unique() == commands.height and not transfers["call"].is_duplicated().any()
        )
        place = {"nth": pl.int_range(pl.len()).over(namesakes), "of": pl.len().over(namesakes)}
        rows = commands.lazy().with_columns(namesake=namesake)
        transfers = transfers.rename({"bytes": "moved", "direction": "way"})
        if is_simple:
            rows = rows.join(transfers.lazy(), on=namesakes, how="left")
        else:
            placed = transfers.lazy().with_columns(**place)
            rows = rows.with_columns(**place).join(placed, on=[*namesakes, *place], how="left")
        nth = pl.lit(0, pl.UInt64) if is_simple else pl.int_range(pl.len(), dtype=pl.UInt64).over("call")
        timed = (
            rows.drop_nulls(["start", "duration"])
            .with_columns(
                track=hashed("host", "pid", "device", "subdevice", "queue"),
                flow=pl.when(pl.col("call").is_not_null()).then(_FIRST_FLOW + nth),
                flows=pl.lit(1, pl.UInt64),
                bytes=pl.when("knows_size").then("bytes").otherwise("moved"),
                direction=pl.when("knows_size").then("direction").otherwise("way"),
            )
            .sort("start", "duration")
            .collect(engine="in-memory")
        )
        if self._long_copy_names:
            timed = timed.with_columns(name=command_names(timed["raw_name"], long_copy_names=True))
        self._shared.write(timed, Layout.FLAT, _queue_path, _COMMAND_ARGUMENTS)


def _directed(rows: pl.LazyFrame, schema: pl.Schema) -> pl.DataFrame:
    return rows.with_columns(direction=_DIRECTION).select(*schema).collect(engine="in-memory")


def _host(row: Row) -> str:
    return f"Host {row['host'] or '(unknown)'}"


def _process(row: Row) -> TrackPath:
    pid, rank = row["pid"], row["rank"]
    return _host(row), f"Process {pid}" if rank is None else f"Rank {rank} ({pid})"


def _thread_path(row: Row) -> TrackPath:
    return *_process(row), f"Thread {row['tid']}{_THREAD_TRACKS[row['part']]}"


def _queue_path(row: Row) -> TrackPath:
    device, subdevice, queue = row["device"], row["subdevice"], row["queue"]
    name = "Device (unknown)" if device is None else f"Device {device:#x}"
    if subdevice not in (None, device):
        name += f", sub-device {subdevice:#x}"
    return *_process(row), name, "Queue" if queue is None else f"Queue {queue:#x}"


def _counter_path(row: Row) -> TrackPath:
    device = () if row["device"] is None else (f"Device {row['device']}",)
    return _host(row), "Samples", *device, row["metric"] or "(unknown)"
