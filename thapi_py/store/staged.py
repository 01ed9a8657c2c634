"""Gets a host's staged trace into the trace folder: moves it at the end, or copies it while it is recorded.

During a run, the host's entry in the trace folder is a link to the staged trace, which is local to the node.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import io
import itertools
import math
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from thapi_py.base import atomic_write
from thapi_py.store import packet_headers, polls
from thapi_py.store.condensed import cuts, pieces
from thapi_py.store.condensed.pieces import STREAM_FILE
from thapi_py.store.folders import RAW_NAMES, SUMMARY_NAME
from thapi_py.store.ring_files import PACKET_HEADER_SIZE, RingFiles, Tail

ORIGIN_NAME = "thapi_staged"  # in a copy that is not final: the path of the staged trace
_UNCOPIED = (".idx", ".part")  # indexes and drafts
_CHUNK = 1 << 20  # no packet is larger
_MOST_TRIES = 4


def origin(host: Path) -> Path | None:
    """Returns where a host's trace is staged, or None if it has been saved."""
    with contextlib.suppress(OSError):
        return Path(
            os.readlink(host) if host.is_symlink() else os.fsdecode((host / ORIGIN_NAME).read_bytes())
        )
    return None


def fullest(copy: Path) -> Path:
    """Returns the staged trace if it can be read here and has overtaken its copy, or else the copy."""
    with contextlib.suppress(OSError):
        staged = origin(copy)
        is_condensed = staged and any(map(cuts.exists, pieces.ctf_folders(staged)))  # so sizes say nothing
        if staged and (
            is_condensed or (staged / SUMMARY_NAME).exists() or _stream_sizes(staged) > _stream_sizes(copy)
        ):
            return staged.resolve()
    return copy


def _stream_sizes(host: Path) -> Counter[Path]:
    sizes = Counter[Path]()
    for file in host.glob("ust/uid/*/*/*"):
        if found := STREAM_FILE.fullmatch(file.name):
            sizes[file.relative_to(host).with_name(found[1])] += file.stat().st_size
    return sizes


def move(staged: Path, link: Path) -> None:
    """Replaces ``link``, which leads to ``staged``, with the folder itself. On OSError nothing is lost."""
    _apply_umask(staged)
    with _arriving(link) as folder:
        try:
            staged.rename(folder)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            for path in (staged, *sorted(staged.rglob("*"))):  # copytree would hide the error's number
                target = folder / path.relative_to(staged)
                if path.is_dir():
                    target.mkdir()
                else:
                    shutil.copy2(path, target)


@contextlib.contextmanager
def _arriving(link: Path) -> Iterator[Path]:
    """Yields the path for a new folder, which readers skip until it replaces the link."""
    folder = _arrival(link)
    shutil.rmtree(folder, ignore_errors=True)  # a part, from a copy that was killed
    try:
        yield folder
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    _put_in_place(link)


@contextlib.contextmanager
def starting_copy(staged: Path, link: Path) -> Iterator[Path]:
    """Yields a new folder that will replace the link, marked as a copy that is not final."""
    with _arriving(link) as folder:
        folder.mkdir()
        (folder / ORIGIN_NAME).write_bytes(bytes(staged))
        yield folder


def resume(host: Path, is_abandoned: bool = False) -> None:
    """Completes a move whose folder has arrived. If it ``is_abandoned``, that may be only a part."""
    staged = origin(host)
    has_left = staged is not None and not staged.exists() and (is_abandoned or staged.parent.exists())
    if ((has_left and host.is_symlink()) or not os.path.lexists(host)) and _arrival(host).is_dir():
        _put_in_place(host)


def _arrival(link: Path) -> Path:
    return link.with_name(f"{link.name}.saving")


def _put_in_place(link: Path) -> None:
    """A reader may do the same at the same time."""
    with contextlib.suppress(FileNotFoundError, IsADirectoryError):
        link.unlink()
    try:
        _arrival(link).rename(link)
    except FileNotFoundError:
        if not link.is_dir():
            raise


def _apply_umask(folder: Path) -> None:
    """Applies the user's umask to the trace, since LTTng sets its own mode on its files."""
    umask = os.umask(0)
    os.umask(umask)
    for path in (folder, *folder.rglob("*")):
        path.chmod((0o777 if path.is_dir() else 0o666) & ~umask)


def append(host: Path, stream: Path, tail: Tail) -> None:
    """Ends a stream with its ring's tail, in place of whatever it has of that. The consumer must be gone."""
    if not tail.packets:
        return
    path = host / stream
    path.parent.mkdir(parents=True, exist_ok=True)
    for piece in (path, *path.parent.glob(f"{path.name}_*")):
        with _opened(piece) as file:
            end = _end_of_packets(file, 0, tail.first)
            _overwrite(file, end, iter(tail.packets if piece == path else ()))
        (piece.parent / "index" / f"{piece.name}.idx").unlink(missing_ok=True)


def restore_metadata(host: Path, rings: RingFiles) -> None:
    """Replaces the consumer's metadata, which may be truncated, with the daemon's complete copy."""
    for path, whole in rings.metadata().items():
        if (host / path).parent.is_dir():
            atomic_write.write(host / path, whole)


class Copy:
    """A copy of a staged trace at ``host``. Each update writes only what is new.

    An update that is killed leaves a copy that can be read. That may lack the polls that were last held,
    since they go before the streams that now have them come: none may count twice.
    """

    def __init__(self, staged: Path, host: Path) -> None:
        self._staged, self._host = staged, host
        self._ends: dict[Path, int] = {}  # by stream file: how far the copy is the staged file
        self._versions: dict[Path, object] = {}  # by file: what was copied last
        self._before: dict[Path, int] = {}  # by stream file that this update writes: its size until then
        self._replaced: dict[Path, bytes] = {}  # likewise, the bytes of a ring's packets or of held polls

    def update(self, rings: RingFiles | None) -> None:
        """Brings the copy up to date, with the events that are still in ``rings``.

        An update that fails is undone, since the program may need the room.
        """
        self._before, self._replaced = {}, {}
        if self._host.is_symlink() or not self._host.is_dir():
            self._ends, self._versions = {}, {}
            with starting_copy(self._staged, self._host) as folder:
                self._write(folder, rings)
            return
        try:
            self._write(self._host, rings)
        except OSError:
            self._ends, self._versions = {}, {}
            for file, size in self._before.items():
                with contextlib.suppress(OSError), _opened(self._host / file) as copy:
                    copy.truncate(_end_of_packets(copy, 0, until=size))
            for file, packets in self._replaced.items():
                with contextlib.suppress(OSError):
                    _replace(self._host / file, packets)
            raise

    def finish(self) -> None:
        """Makes the copy final. The recording must have stopped."""
        self._staged.stat()
        if not (self._staged / "ust").exists():  # it has been condensed, or had no events
            shutil.rmtree(self._host / "ust", ignore_errors=True)
        for name in RAW_NAMES:
            if not (self._staged / name).exists():
                (self._host / name).unlink(missing_ok=True)
        self.update(None)
        (self._host / ORIGIN_NAME).unlink(missing_ok=True)

    def _write(self, folder: Path, rings: RingFiles | None) -> None:
        with contextlib.ExitStack() as locks:
            for each in pieces.ctf_folders(self._staged):
                locks.enter_context(pieces.locked(each, fcntl.LOCK_SH))
            # A slow copy loses its lock, and so pieces. It then starts again, from the cut that has those.
            # One that never catches up is still whole up to its cut.
            for _ in range(_MOST_TRIES):
                if self._write_files(folder, rings):
                    break
        for each in pieces.ctf_folders(folder):
            if cut := cuts.load(each):
                pieces.Streams(each, cut).remove_condensed()

    def _write_files(self, folder: Path, rings: RingFiles | None) -> bool:
        """Returns False at a piece that has been removed since it was listed."""
        # In this order, nothing falls between the tails, the files and the cuts, no held poll is in any of
        # them, and no event lacks its metadata.
        tails = rings.tails() if rings else {}
        staged = (path for path in self._staged.rglob("*") if path.is_file() and path.suffix not in _UNCOPIED)
        files = {*(path.relative_to(self._staged) for path in staged), *tails}
        made = (each / cuts.FILE_NAME for each in pieces.ctf_folders(self._staged) if cuts.exists(each))
        read = {path.relative_to(self._staged): path.read_bytes() for path in made}
        held = polls.held(rings.folder.parent) if rings else []
        read |= rings.metadata() if rings else {}
        # A split stream's tail is in a file without a number, which the staged trace may lack.
        split = {each.with_name(found[1]) for each in files if (found := STREAM_FILE.fullmatch(each.name))}
        files |= {*read, *(each for each in split - files if (folder / each).exists())}

        # The polls that were held before go first, since what follows may have them.
        first = {each for each in files if each.name in ("metadata", polls.STREAM_NAME)}
        has_stopped = any(each.name == polls.STREAM_NAME for each in first)
        for file in sorted(first, key=_turn):
            self._write_file(folder, file, read.get(file))
        if not has_stopped:
            for each in folder.glob(f"ust/uid/*/*/{polls.STREAM_NAME}"):
                self._replaced.setdefault(each.relative_to(folder), each.read_bytes())
            polls.save([each for each in held if not each.written_at], folder)
        for file in sorted(files - first, key=_turn):
            if not (found := STREAM_FILE.fullmatch(file.name)):
                self._write_file(folder, file, read.get(file))
            elif not self._write_stream(folder, file, tails.get(file.with_name(found[1])), bool(found[2])):
                return False
        if not has_stopped and any(each.written_at for each in held):  # these are looked for in the streams
            polls.save(held, folder)
        return True

    def _write_file(self, folder: Path, file: Path, data: bytes | None) -> None:
        """``data`` takes the place of the staged file."""
        if not self._is_new(folder, file, _version(self._staged / file) if data is None else hash(data)):
            return
        source = (self._staged / file).open("rb") if data is None else io.BytesIO(data)
        with source, atomic_write.replacing(lambda: folder / file) as copy:
            shutil.copyfileobj(source, copy, _CHUNK)
        if file.name == cuts.FILE_NAME.name:  # an undo keeps it, and so the polls that go with it
            self._replaced.pop(file.parents[1] / polls.STREAM_NAME, None)

    def _is_new(self, folder: Path, file: Path, version: object) -> bool:
        if file not in self._versions:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
        is_new, self._versions[file] = self._versions.get(file) != version, version
        return is_new

    def _write_stream(self, folder: Path, file: Path, tail: Tail | None, is_piece: bool) -> bool:
        """Returns False if it is a piece, and has been removed."""
        if file not in self._ends:
            self._ends[file] = _end_of_common(folder / file, self._staged / file)
        start = end = self._ends[file]
        with contextlib.ExitStack() as stack:
            saved: Iterable[bytes] = ()
            try:
                staged = stack.enter_context((self._staged / file).open("rb", buffering=0))
                end = _end_of_packets(staged, start, tail.first) if tail else staged.seek(0, os.SEEK_END)
                saved = _chunks(staged, start, end)
            except FileNotFoundError:
                if is_piece:
                    return False
            packets = tail.packets if tail and not is_piece else []
            if not self._is_new(folder, file, (end, packets and tail and tail.first, [*map(len, packets)])):
                return True
            copy = stack.enter_context(_opened(folder / file))
            if end:
                self._before.setdefault(file, os.fstat(copy.fileno()).st_size)
                _overwrite(copy, start, itertools.chain(saved, packets))
            else:
                self._replaced.setdefault(file, copy.read())
                _replace(folder / file, b"".join(packets))
        self._ends[file] = end
        return True


def _replace(path: Path, data: bytes) -> None:
    if data:
        atomic_write.write(path, data)
    else:
        os.truncate(path, 0)


def _turn(file: Path) -> tuple[bool, bool, Path, int]:
    """The streams come last, each from its start, so that a copy that is killed has no gap.

    A ring's earlier packets thus stay until the pieces have them, and the reader takes each packet once.
    """
    found = STREAM_FILE.fullmatch(file.name)
    stream = file.with_name(found[1]) if found else file
    return file.name != "metadata", bool(found), stream, pieces.number_of(file.name)


def _version(path: Path) -> object:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _opened(path: Path) -> BinaryIO:
    return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b")


def _chunks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    file.seek(start)
    while chunk := file.read(min(_CHUNK, end - file.tell())):
        yield chunk


def _end_of_packets(file: BinaryIO, start: int, before: float = math.inf, until: float = math.inf) -> int:
    """Returns the end of the whole packets that begin in [start, until) and are numbered below ``before``."""
    size = os.fstat(file.fileno()).st_size
    while size - start >= PACKET_HEADER_SIZE and start < until:
        if not (packet := packet_headers.at(file.fileno(), start)):
            return size  # damage, as from a full disk. The reader finds the packets that follow
        if packet.number >= before or start + packet.size > size:
            break
        start += packet.size
    return start


def _end_of_common(copy: Path, staged: Path) -> int:
    """Returns how much of an earlier copy is the staged file. A killed write leaves a packet no header."""
    start = 0
    with (
        contextlib.suppress(FileNotFoundError),
        copy.open("rb") as one,
        staged.open("rb") as other,
    ):
        size = os.fstat(one.fileno()).st_size
        while (packet := packet_headers.at(one.fileno(), start)) and packet.size <= size - start:
            if packet != packet_headers.at(other.fileno(), start):
                break
            start += packet.size
    return start


def _overwrite(file: BinaryIO, start: int, chunks: Iterator[bytes]) -> None:
    """Replaces the file's end. A shorter form of the first packet may be there, and stays readable."""
    first = next(chunks, b"")
    file.seek(start + PACKET_HEADER_SIZE)
    file.write(first[PACKET_HEADER_SIZE:])
    file.seek(start)
    file.write(first[:PACKET_HEADER_SIZE])
    file.seek(start + len(first))
    file.writelines(chunks)
    file.truncate()
