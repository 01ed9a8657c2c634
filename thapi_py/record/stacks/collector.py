"""The collector's process. ``record/supervisor/collection.py`` starts it.

Its standard input is a socket to the supervisor. It sends a byte when programs may start. A byte from the
supervisor asks for the symbols so far, and gets a byte in answer. The socket's end asks it to finish.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import json
import os
import socket
import sys
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.record.stacks import client
from thapi_py.record.stacks.catalogue import Catalogue
from thapi_py.record.stacks.cpu_sampler import CpuSampler
from thapi_py.record.stacks.identities import outer_pid
from thapi_py.record.stacks.modules import Code, Modules
from thapi_py.record.stacks.spool import Spool, SpooledMapping
from thapi_py.record.supervisor import ipc
from thapi_py.store import problems, recovery
from thapi_py.store.stacks import CUT, Writer

# A process may end, and a file be deleted, before we have seen it. But on few cores each wake has its cost.
_POLL_SECONDS, _REQUEST_SECONDS = 0.04, 5


class _Collector:
    def __init__(self, home: Path, writer: Writer, of_calls: bool, of_samples: bool) -> None:
        self._writer, self._catalogue, self._modules = writer, Catalogue(writer), Modules()
        self._spool = Spool(home / client.SPOOL_NAME) if of_calls else None
        self._code: dict[int, Code] = {}  # by the id of a mapping in the spool
        self._frame = functools.cache(self._new_frame)
        self._listener = socket.socket(socket.AF_UNIX, ipc.KIND)
        self._listener.bind(str(home / client.SOCKET_NAME))
        self._listener.listen(socket.SOMAXCONN)
        self._sampler = CpuSampler(home, writer, self._catalogue, self._modules) if of_samples else None

    def run(self, supervisor: socket.socket) -> None:
        with contextlib.suppress(ConnectionError):
            supervisor.send(b".")
            while True:
                room = self._sampler and self._sampler.perf.ring_seconds
                ready = ipc.readable([supervisor, self._listener], room / 3 if room else _POLL_SECONDS)
                self._collect()
                if self._listener in ready:
                    self._attach()
                if supervisor in ready:
                    if not supervisor.recv(4096):
                        break
                    self._resolve(is_final=False)
                    supervisor.send(b".")
        self._collect()
        self._resolve(is_final=True)
        if self._modules.lacks_descriptors:
            raise ThapiError("too many files of code were in use; raise `ulimit -Hn`")

    def _attach(self) -> None:
        with contextlib.suppress(OSError), self._listener.accept()[0] as connection:
            connection.settimeout(_REQUEST_SECONDS)
            iprof = ipc.Connection(connection)
            if self._sampler and (request := iprof.receive()):
                iprof.send(is_attached=self._sampler.attach(**request))

    def _collect(self) -> None:
        if self._sampler:
            self._sampler.collect()
        if self._spool:
            self._collect_calls(self._spool)
        self._writer.flush()

    def _collect_calls(self, spool: Spool) -> None:
        for record in spool.take():
            if isinstance(record, SpooledMapping):
                pid = outer_pid(record.pid_namespace, record.pid)
                self._code[record.id] = self._modules.code(record.mapping, pid)
            else:
                native = [*map(self._frame, record.frames), *[CUT] * record.is_cut]
                self._writer.call(record.id, self._catalogue.stack(native, record.python))

    def _new_frame(self, spooled: tuple[int, int]) -> int:
        mapping, return_address = spooled
        return self._catalogue.frame(self._code.get(mapping), return_address - 1)

    def _resolve(self, is_final: bool) -> None:
        while self._spool and self._spool.has_more():
            self._collect()
        if self._sampler:
            self._sampler.name_processes()
        self._collect()
        for _ in self._catalogue.resolve(is_final):
            self._writer.flush() if is_final else self._collect()


def main(staged: str, home: str, options: str) -> None:
    gc.disable()  # it makes many tuples, and no cycles
    wanted = json.loads(options)
    try:
        writer = Writer(Path(staged), wanted.pop("start_paused"))
        _Collector(Path(home), writer, **wanted).run(socket.socket(fileno=0))
    except Exception as error:
        reason = error if isinstance(error, ThapiError | OSError) else repr(error)
        with open(Path(home) / recovery.WARNINGS_NAME, "ab") as file:  # or else our status tells
            file.write(os.fsencode(f"{problems.OF_STACKS}some are missing, or lack symbols: {reason}\n"))
    os._exit(0)  # freeing a large index of DWARF takes a while


if __name__ == "__main__":
    main(*sys.argv[1:])
