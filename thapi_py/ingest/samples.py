"""Reads the samples that ``iprof -s`` keeps beside a host's CTF."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from thapi_py.backends.base import Context
from thapi_py.base.errors import ThapiError
from thapi_py.base.parallel import Progress
from thapi_py.ingest.options import ReadOptions
from thapi_py.reader.metadata import written_so_far
from thapi_py.store.samples import FORMAT
from thapi_py.tables.diagnostics import Diagnostic
from thapi_py.tables.schemas import SAMPLES

_CHUNK = 4 << 20
_LINE = r"^(?<time>[0-9]{1,18})\t(?<device>[^\t]*)\t(?<metric>[^\t]+)\t(?<value>[^\t]+)$"


def read(path: Path, context: Context, on_progress: Progress = lambda _: None) -> Iterator[pl.DataFrame]:
    """Yields the file's samples in chunks. Sets ``context.host``, and counts damaged bytes in ``context``."""
    try:
        with path.open("rb") as file:
            header = file.readline(4096)
            on_progress(len(header))
            if not _describe(header, path, context):
                context.count(Diagnostic.DAMAGED_BYTES, path.stat().st_size, f"{path} is corrupt")
                return
            while data := file.read(_CHUNK) + file.readline(4096):
                whole, newline, rest = data.rpartition(b"\n")
                context.count(Diagnostic.DAMAGED_BYTES, len(rest), f"{path} is cut short")
                if newline:
                    yield _rows(whole, path, context)
                on_progress(len(data))
    except OSError as error:
        raise ThapiError(f"cannot read {error.filename or path}: {error.strerror}") from None


def filtered(frame: pl.LazyFrame, options: ReadOptions) -> pl.LazyFrame:
    """Applies the filters to samples. A sample belongs to no region, so a region filter leaves none."""
    begin, end = options.window
    if options.region is not None:
        return frame.clear()
    if begin is not None:
        frame = frame.filter(pl.col("time") >= begin)
    return frame if end is None else frame.filter(pl.col("time") < end)


def _describe(line: bytes, path: Path, context: Context) -> bool:
    try:
        header = json.loads(line)
        if header["format"] > FORMAT:
            raise ThapiError(f"{path} is in a newer format than this release reads; upgrade thapi-py")
        host, offset = header["host"], header["clock_offset"]
    except (ValueError, KeyError, TypeError):
        return False
    if not isinstance(host, str) or not isinstance(offset, int) or abs(offset) >= 2**62:
        return False
    # Prefer LTTng's clock offset, which the calls' times use. It was measured at another moment than ours.
    file = min(path.parent.glob("ust/**/metadata"), default=None)
    metadata = written_so_far(file) if file else None
    context.host, context.clock_offset = host, metadata.clock_offset if metadata else offset
    return True


def _rows(data: bytes, path: Path, context: Context) -> pl.DataFrame:
    lines = pl.Series("line", [data.decode(errors="replace")]).str.split("\n").explode()
    rows = lines.str.extract_groups(_LINE).struct.unnest()
    rows = rows.with_columns(
        host=pl.lit(context.host),
        time=pl.col("time").cast(pl.Int64) + context.clock_offset,
        value=pl.col("value").cast(pl.Float64, strict=False),
    )
    is_sound = rows["value"].is_finite().fill_null(False)
    lost = (lines.filter(~is_sound).str.len_bytes() + 1).sum()
    context.count(Diagnostic.DAMAGED_BYTES, int(lost), f"{path} is corrupt")
    return rows.filter(is_sound).select(*SAMPLES)
