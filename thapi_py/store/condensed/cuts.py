"""Reads and writes the file that stands for the events of a CTF trace that were condensed.

A cut parts each stream into the events that have been added up, and the rest. The file has their totals,
and all that a reader needs to go on from there. docs/internals/trace-format.md describes it.
"""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from thapi_py.base import atomic_write
from thapi_py.base.errors import ThapiError

if TYPE_CHECKING:
    from thapi_py.base.extensions import Position

FILE_NAME = Path("condensed", "cut.zip")  # in the CTF folder. Other readers of CTF skip a subfolder
_FORMAT = 1
_HEADER = ("cause", "clock_offset", "began", "time", "next_call", "positions")
_BINARY = ("carried", "coverage", "self_times")
_POSITION = ("stream", "packet", "events", "bits", "discarded")


@dataclass(frozen=True)
class Cut:
    cause: str  # for the user: why the events were not kept
    clock_offset: int
    began: int  # the time of the first event
    time: int  # all events before this one were condensed
    next_call: int
    positions: Sequence[Position]
    carried: bytes  # a CTF stream
    coverage: bytes  # these two are spans, as in reader/native/spans.h
    self_times: bytes
    tables: Mapping[str, bytes] = field(default_factory=dict)  # Parquet files, by name

    def save(self, folder: Path) -> None:
        header = {name: getattr(self, name) for name in _HEADER}
        (folder / FILE_NAME).parent.mkdir(exist_ok=True)
        with (
            atomic_write.replacing(lambda: folder / FILE_NAME) as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            archive.writestr("cut.json", json.dumps({"format": _FORMAT, **header}))
            for name in _BINARY:
                archive.writestr(name, getattr(self, name))
            for name, data in self.tables.items():
                archive.writestr(f"{name}.parquet", data, zipfile.ZIP_STORED)


def exists(folder: Path) -> bool:
    return (folder / FILE_NAME).exists()


def load(folder: Path) -> Cut | None:
    """Returns None for a CTF folder of which nothing was condensed."""
    path = folder / FILE_NAME
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("cut.json"))
            if header["format"] > _FORMAT:
                raise ThapiError(f"{path} is in a newer format than this release reads; upgrade thapi-py")
            tables = (each for each in map(Path, archive.namelist()) if each.suffix == ".parquet")
            return Cut(
                cause=str(header["cause"]),
                positions=[_position(*(int(each[key]) for key in _POSITION)) for each in header["positions"]],
                tables={each.stem: archive.read(each.name) for each in tables},
                clock_offset=int(header["clock_offset"]),
                began=int(header["began"]),
                time=int(header["time"]),
                next_call=int(header["next_call"]),
                carried=archive.read("carried"),
                coverage=archive.read("coverage"),
                self_times=archive.read("self_times"),
            )
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ThapiError(f"cannot read {path}: {error.strerror}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        NotImplementedError,
        ValueError,
        KeyError,
        TypeError,
    ) as error:
        raise ThapiError(
            f"{path} is damaged ({error}), and the trace cannot be read without it; copy it again"
        ) from None


def _position(stream: int, packet: int, events: int, bits: int, discarded: int) -> Position:
    return {"stream": stream, "packet": packet, "events": events, "bits": bits, "discarded": discarded}


def discard_drafts(folder: Path) -> None:
    """Removes what a process that was killed in ``save`` has left."""
    for draft in (folder / FILE_NAME).parent.glob(".*"):
        draft.unlink(missing_ok=True)
