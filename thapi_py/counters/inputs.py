"""Gets at the bytes of a recording that the user names: a file, a compressed file or a stream."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import lzma
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from thapi_py.base import cleanup
from thapi_py.base.errors import ThapiError

Source = os.PathLike[str]  # its ``str`` is the name for messages
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_BLOCK = 1 << 20


class Unreadable(ThapiError):
    """A file's bytes cannot be had. In a folder, such a file is left out."""

    def __init__(self, source: Source, reason: str) -> None:
        super().__init__(f"cannot read {source}: {reason}")
        self.reason = reason


def _zstd(file: io.BufferedReader) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "zstd")


_DECOMPRESSORS: dict[bytes, Callable[[io.BufferedReader], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18": _zstd,  # pzstd begins with a frame to skip
}
_NO_RECORDINGS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "it is a workbook or an archive; unpack it or save it as CSV",
    rb"(?s).{257}ustar": "it is a tar archive; unpack it",
    rb"\x7fELF": "it is a program or a core dump",
}


def blocks(source: Source) -> Iterator[bytes]:
    """Yields the file's bytes, decompressed."""
    try:
        with open(source, "rb") as file:
            magic = file.peek()
            opener = next((each for start, each in _DECOMPRESSORS.items() if re.match(start, magic)), None)
            stream = opener(file) if opener else file
            block = stream.read(_BLOCK)
            for start, reason in _NO_RECORDINGS.items():
                if re.match(start, block):
                    raise Unreadable(source, reason)
            while block:
                yield block
                block = stream.read(_BLOCK)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or f"its compressed data is damaged ({error})"
        raise Unreadable(source, reason) from None


def head(source: Source) -> bytes:
    return next(blocks(source), b"")


def data_of(source: Source) -> bytes:
    return b"".join(blocks(source))


def plain_name(source: Source) -> str:
    """Returns the name that the file had before it was compressed."""
    path = Path(source)
    return path.stem if path.suffix.lower() in COMPRESSED_SUFFIXES else path.name


def plain_suffix(source: Source) -> str:
    return Path(plain_name(source)).suffix.lower()


@dataclass(frozen=True)
class _Copy:
    name: str
    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.name


@contextlib.contextmanager
def _copied(name: str, write: Callable[[io.BufferedWriter], object]) -> Iterator[Source]:
    with cleanup.temporary_folder("thapi-") as folder:
        copy = _Copy(name, folder / "copy")
        try:
            with open(copy, "wb") as file:
                write(file)
        except OSError as error:
            raise ThapiError(f"cannot copy {name} to {folder.parent}: {error.strerror}") from None
        yield copy


@contextlib.contextmanager
def rereadable(path: Path) -> Iterator[Source]:
    """Yields ``path`` or, if that is a stream or ``-``, a temporary copy. An OSError becomes a ThapiError."""
    is_stdin = str(path) == "-"
    try:
        if not is_stdin and (path.is_file() or path.is_dir()):
            yield path
            return
        with open(0 if is_stdin else path, "rb", closefd=not is_stdin) as stream:
            name = "standard input" if is_stdin else str(path)
            with _copied(name, lambda file: shutil.copyfileobj(stream, file)) as copy:
                yield copy
    except OSError as error:
        raise ThapiError(f"cannot read {error.filename or path}: {error.strerror}; check the path") from None


def is_compressed(source: Source) -> bool:
    with open(source, "rb") as file:
        return any(re.match(start, file.peek()) for start in _DECOMPRESSORS)


def decompressed(source: Source) -> contextlib.AbstractContextManager[Source]:
    """Gives ``source`` or, if that is compressed, a temporary copy that is not."""
    if not is_compressed(source):
        return contextlib.nullcontext(source)
    return _copied(str(source), lambda file: file.writelines(blocks(source)))
