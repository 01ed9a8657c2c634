"""Writes the trace of a simulated MPI job. Times are true nanoseconds, which each host's clock distorts."""

from collections import Counter, defaultdict

from support.ctf_writer import TraceWriter

MS = 1_000_000
SEND, SYNCHRONOUS_SEND, RECEIVE, PROBE, _, COLLECTIVE, BARRIER, FINALIZE, FROM_ROOT, SCAN = range(10)
NEIGHBOURHOOD, FROM_NEIGHBOUR = 10, 11
_EPOCH = 10**15
_OURS = "lttng_ust_mpi_messages"


class Job:
    """``hosts`` has each rank's host, and ``clocks`` each host's offset and drift."""

    def __init__(self, hosts, clocks=None, launch=1, began=0):
        self._hosts, self._clocks = hosts, clocks or {}
        self._events = defaultdict(list)
        self._ids, self._numbers = Counter(), Counter()
        self._first_pid = 100 * launch + began // MS
        for rank in range(len(hosts)):
            self.event(rank, began, "lttng_ust_thapi:name", name_id=1, text="unused")
            self.event(rank, began, "lttng_ust_thapi:rank", rank=rank)
            self.event(rank, began, f"{_OURS}:world", rank=rank, size=len(hosts), launch=launch)
            self.call(rank, "Init", began, began + 1)

    def event(self, rank, time, event, /, **fields):
        self._events[self._hosts[rank]].append((time, self._first_pid + rank, event, fields))

    def call(self, rank, function, start, end, *events):
        self.event(rank, start, f"lttng_ust_mpi:MPI_{function}_entry")
        for name, fields in events:
            self.event(rank, end, f"{_OURS}:{name}", **fields)
        self.event(rank, end, f"lttng_ust_mpi:MPI_{function}_exit", mpiResult=0)

    def _channel(self, rank, kind, peer, tag, size):
        self._ids[rank] += 1
        return self._ids[rank], {"kind": kind, "communicator": 0, "peer": peer, "tag": tag, "bytes": size}

    def blocking(self, rank, kind, peer, start, end, tag=0, size=8):
        number, fields = self._channel(rank, kind, peer, tag, size)
        function = ["Send", "Ssend", "Recv", "Probe"][kind]
        self.call(rank, function, start, end, ("message", {"id": number, **fields, "together": 1}))

    def post(self, rank, kind, peer, time, tag=0, size=8):
        """Returns a request for ``wait``. A receive is posted with wildcards."""
        number, fields = self._channel(rank, kind, peer, tag, size)
        known = fields | ({"peer": -1, "tag": -1, "bytes": -1} if kind == RECEIVE else {})
        function = "Irecv" if kind == RECEIVE else "Isend"
        self.call(rank, function, time, time + 100, ("message_posted", {"request": number, **known}))
        return {"request": number, "outcome": 0, "peer": peer, "tag": tag, "bytes": size}

    def wait(self, rank, requests, start, end):
        ends = [("completed", each | {"together": len(requests)}) for each in requests]
        self.call(rank, "Waitall", start, end, *ends)

    def collective(self, rank, function, kind, start, end, root=-1, sources=()):
        parts = [(kind, root), *((FROM_NEIGHBOUR, each) for each in sources)]
        place = {"number": self._numbers[rank], "position": rank, "together": len(parts)}
        self._numbers[rank] += 1
        channels = [self._channel(rank, each, peer, 0, 8) for each, peer in parts]
        self.call(rank, function, start, end, *(("collective", {"id": n, **c, **place}) for n, c in channels))

    def post_allreduce(self, rank, time):
        """Returns a request for ``wait``."""
        number, fields = self._channel(rank, BARRIER, -1, 0, 8)
        fields |= {"request": number, "number": self._numbers[rank], "position": rank}
        self._numbers[rank] += 1
        self.call(rank, "Iallreduce", time, time + 100, ("collective_posted", fields))
        return {"request": number, "outcome": 0, "peer": -1, "tag": 0, "bytes": 8}

    def allreduce(self, starts):
        """Returns when it ends: 5 us after the last rank has entered."""
        end = max(starts) + 5000
        for rank, start in enumerate(starts):
            self.collective(rank, "Allreduce", BARRIER, start, end)
        return end

    def region(self, rank, name, start, end):
        self._ids[name, rank] += 1
        number = 2 + list(self._ids).index((name, rank))
        self.event(rank, start, "lttng_ust_thapi:name", name_id=number, text=name)
        self.event(
            rank, start, "lttng_ust_thapi_regions:begin", id=start, backend=12, name_id=number, nests=1
        )
        self.event(rank, end, "lttng_ust_thapi_regions:end", id=start)

    def merge(self, other):
        for host, events in other._events.items():
            self._events[host] += events

    def save(self, folder):
        for host, events in self._events.items():
            offset, drift = self._clocks.get(host, (0, 0))
            writer = TraceWriter(host, events_per_packet=500)
            for time, pid, event, fields in sorted(events, key=lambda each: each[0]):
                writer.pid = writer.tid = pid
                writer.event(event, at=_EPOCH + offset + time + round(drift * time), **fields)
            writer.save(folder / host / "ust")
        return folder
