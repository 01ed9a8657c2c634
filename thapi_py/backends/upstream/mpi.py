"""Computes MPI traffic from the calls' arguments in upstream's traces. Their handles are always MPICH's."""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Context, Records
from thapi_py.backends.mpi import Mpi
from thapi_py.reader.plan import Field, Record, argument, signed
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic

_PROC_NULL = -1
_BASIC = 0x4C000000  # the prefix of a basic datatype's handle, whose second byte is the type's size

# fmt: off
_BASIC_NAMES = {
    0x0010: "LB", 0x0011: "UB", 0x0101: "CHAR", 0x0102: "UNSIGNED_CHAR", 0x010D: "BYTE", 0x010F: "PACKED",
    0x0118: "SIGNED_CHAR", 0x011A: "CHARACTER", 0x012D: "INTEGER1", 0x0133: "CXX_BOOL", 0x0137: "INT8_T",
    0x013B: "UINT8_T", 0x013F: "C_BOOL", 0x0203: "SHORT", 0x0204: "UNSIGNED_SHORT", 0x022F: "INTEGER2",
    0x0238: "INT16_T", 0x023C: "UINT16_T", 0x0405: "INT", 0x0406: "UNSIGNED", 0x040A: "FLOAT",
    0x040E: "WCHAR", 0x041B: "INTEGER", 0x041C: "REAL", 0x041D: "LOGICAL", 0x0427: "REAL4",
    0x0430: "INTEGER4", 0x0439: "INT32_T", 0x043D: "UINT32_T", 0x0807: "LONG", 0x0808: "UNSIGNED_LONG",
    0x0809: "LONG_LONG_INT", 0x080B: "DOUBLE", 0x0816: "2INT", 0x0819: "UNSIGNED_LONG_LONG",
    0x081E: "COMPLEX", 0x081F: "DOUBLE_PRECISION", 0x0820: "2INTEGER", 0x0821: "2REAL", 0x0828: "COMPLEX8",
    0x0829: "REAL8", 0x0831: "INTEGER8", 0x0834: "CXX_FLOAT_COMPLEX", 0x083A: "INT64_T", 0x083E: "UINT64_T",
    0x0840: "C_FLOAT_COMPLEX", 0x0843: "AINT", 0x0844: "OFFSET", 0x0845: "COUNT", 0x100C: "LONG_DOUBLE",
    0x1022: "DOUBLE_COMPLEX", 0x1023: "2DOUBLE_PRECISION", 0x102A: "COMPLEX16", 0x102B: "REAL16",
    0x1035: "CXX_DOUBLE_COMPLEX", 0x1041: "C_DOUBLE_COMPLEX", 0x202C: "COMPLEX32",
    0x2036: "CXX_LONG_DOUBLE_COMPLEX", 0x2042: "C_LONG_DOUBLE_COMPLEX",
}
# fmt: on
_PAIRS = {"FLOAT_INT": 8, "DOUBLE_INT": 12, "LONG_INT": 12, "SHORT_INT": 6, "LONG_DOUBLE_INT": 20}

_NAMES = {_BASIC | low: f"MPI_{name}" for low, name in _BASIC_NAMES.items()}
_NAMES |= {handle: f"MPI_{name}" for handle, name in enumerate(_PAIRS, 0x8C000000)}
_PAIR_SIZES = dict(enumerate(_PAIRS.values(), 0x8C000000))

# The calls that count as traffic: as in upstream, those with one count and one type. A persistent request
# counts once, when it is created, since the trace does not say which request each start belongs to.
_MOVING = (
    *("Send", "[BRS]send", "Isend", "I[brs]send", "Recv", "Irecv", "Mrecv", "Imrecv", "*endrecv_replace"),
    *("Bcast", "Ibcast", "Reduce", "Ireduce", "Allreduce", "Iallreduce", "Scan", "*scan"),
    *("File_*read*", "File_*write*"),
)


def _handle() -> pl.Expr:
    """Returns the low 32 bits of the datatype handle, since upstream sign-extends some handles."""
    return (pl.col("datatype") & 0xFFFFFFFF).alias("datatype")


class UpstreamMpi(Mpi):
    CALLS = Record(
        [
            f"lttng_ust_mpi:MPI_{name}{form}_exit"
            for name in _MOVING
            for form in ("", "_c", "_init", "_init_c")
        ],
        {
            "result": signed("mpiResult"),
            "datatype": argument("datatype"),
            **{name: signed(name, of_entry=True) for name in ("count", "dest", "source", "root")},
        },
    )
    TYPES = Record(["lttng_ust_mpi_type:property"], {"datatype": Field("datatype"), "size": signed("size")})
    records = (CALLS, TYPES)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._latest: list[pl.DataFrame] = []

    def feed(self, records: Records) -> Batch:
        committed = records[self.TYPES].select("order", "pid", _handle(), "size")
        types = pl.concat([*self._latest, committed])
        self._latest = [types.unique(["pid", "datatype"], keep="last", maintain_order=True)]

        peers = [pl.col(name) for name in ("dest", "source", "root")]
        all_null = pl.all_horizontal((each == _PROC_NULL).fill_null(True) for each in peers)
        has_peer = ~all_null | pl.all_horizontal(each.is_null() for each in peers)
        calls = records[self.CALLS].filter(pl.col("result") == 0, has_peer).drop_nulls(["count", "datatype"])
        handle = pl.col("datatype")
        size = pl.coalesce(
            pl.when(handle // 2**24 == _BASIC >> 24).then((handle // 256 % 256).cast(pl.Int64)),
            handle.replace_strict(_PAIR_SIZES, default=None, return_dtype=pl.Int64),
            pl.when(pl.col("size") >= 0).then("size"),  # the size is MPI_UNDEFINED from 2 GiB on
            pl.when(pl.col("count") == 0).then(0),
        )
        type_name = handle.replace_strict(_NAMES, default=handle.cast(pl.String), return_dtype=pl.String)
        rows = (
            calls.with_columns(_handle())
            .join_asof(types, on="order", by=["pid", "datatype"], check_sortedness=False)
            .select(
                "pid",
                "tid",
                "call",
                name=self.context.function_name(),
                start="call_start",
                bytes=pl.col("count") * size,
                detail=pl.format("{}, {}", type_name, "count"),
            )
        )
        self.context.count(Diagnostic.TRANSFERS_WITHOUT_SIZE, rows["bytes"].null_count())
        return Batch(traffic=[rows.lazy().drop_nulls("bytes")])
