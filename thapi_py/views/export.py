"""Writes a trace's tables as files, a batch at a time."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl
import pyarrow.ipc
import pyarrow.parquet

from thapi_py.base import cleanup
from thapi_py.base.errors import ThapiError
from thapi_py.tables import slices
from thapi_py.tables.schemas import SCHEMAS
from thapi_py.views.text import csv_text

Append = Callable[[pl.DataFrame], object]


class Files:
    """The open files of an export. Any thread may add rows."""

    def __init__(self, appenders: dict[str, Append]) -> None:
        self._appenders = appenders
        self._lock = threading.Lock()
        self.counts = dict.fromkeys(appenders, 0)

    def add(self, table: str, rows: pl.DataFrame) -> None:
        for part in slices.bounded(rows):
            with self._lock:
                self._appenders[table](part)
                self.counts[table] += part.height


@contextlib.contextmanager
def writing(folder: Path, form: str) -> Iterator[Files]:
    with drafting(folder, [f"{table}.{form}" for table in SCHEMAS]) as paths, contextlib.ExitStack() as stack:
        yield Files(
            {
                table: stack.enter_context(_appender(path, schema, form))
                for path, (table, schema) in zip(paths, SCHEMAS.items(), strict=True)
            }
        )


@contextlib.contextmanager
def drafting(folder: Path, names: Sequence[str]) -> Iterator[list[Path]]:
    """Gives a temporary path for each name, and renames all at the end. No existing file is replaced."""
    try:
        if os.path.lexists(folder) and not folder.is_dir():
            raise ThapiError(f"{folder} is not a folder; name another with -o")
        for target in filter(os.path.lexists, (folder / name for name in names)):
            raise _exists(target)
        with _made(folder), cleanup.temporary_folder(".thapi-export-", folder) as draft:
            yield [draft / name for name in names]
            _publish({draft / name: folder / name for name in names})
    except OSError as error:
        raise ThapiError(
            f"cannot write in {folder}: {error.strerror or error}; name another folder with -o"
        ) from None


def _exists(target: Path) -> ThapiError:
    return ThapiError(f"{target} already exists; remove it, or name another folder with -o")


@contextlib.contextmanager
def _made(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for each in (*reversed(folder.parents), folder):
            if not os.path.lexists(each):
                stack.enter_context(cleanup.unless_completed(each.rmdir))
                with cleanup.lock:
                    each.mkdir(exist_ok=True)
        yield


def _publish(targets: dict[Path, Path]) -> None:
    """Renames the files. It creates each target first, or a rename could replace someone's new file."""
    with cleanup.lock, contextlib.ExitStack() as undo:
        for temporary, target in targets.items():
            try:
                target.touch(exist_ok=False)
            except FileExistsError:
                raise _exists(target) from None
            undo.callback(target.unlink)
            temporary.replace(target)
        undo.pop_all()


@contextlib.contextmanager
def _appender(path: Path, schema: pl.Schema, form: str) -> Iterator[Append]:
    def arrow(rows: pl.DataFrame) -> pyarrow.Table:
        return rows.to_arrow(compat_level=pl.CompatLevel.oldest())  # which every reader knows

    empty = schema.to_frame()
    with path.open("xb") as file:
        if form == "csv":
            file.write(csv_text.render(empty).encode())
            yield lambda rows: file.write(csv_text.render(rows, header=False).encode())
        else:
            open_writer = pyarrow.parquet.ParquetWriter if form == "parquet" else pyarrow.ipc.new_file
            with open_writer(file, arrow(empty).schema) as writer:
                yield lambda rows: writer.write_table(arrow(rows))
