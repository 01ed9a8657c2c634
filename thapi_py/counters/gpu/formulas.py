"""Each architecture's formulas, as data.

A term lists alternative formulas. A run collects the counters of the first, and decoding uses the first whose
counters the recording has. A formula names counters, other terms, and SECONDS, PEAK, CUS and DIES. Text after
"#" is a caveat for the user.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from thapi_py.counters.gpu.matrix import TENSOR_FLOP


class Unavailable(NamedTuple):
    why: str


Terms = dict[str, list[str | Unavailable]]

_ANY: Terms = {
    "compute.total_flops": ["FLOP"],
    "compute.hbm_gflops": ["FLOP / SECONDS / 1e9"],
    "compute.hbm_arithmetic_intensity": ["FLOP / memory.bytes_transferred_hbm"],
    "compute.l2_arithmetic_intensity": ["FLOP / memory.bytes_transferred_l2"],
    "compute.l1_arithmetic_intensity": ["FLOP / memory.bytes_transferred_l1"],
    "memory.hbm_read_bandwidth": ["READ / SECONDS / 1e9"],
    "memory.hbm_write_bandwidth": ["WRITTEN / SECONDS / 1e9"],
    "memory.hbm_bandwidth_utilization": ["100 * memory.bytes_transferred_hbm / SECONDS / 1e9 / PEAK"],
    "memory.bytes_transferred_hbm": ["READ + WRITTEN"],
    "memory.l2_bandwidth": ["memory.bytes_transferred_l2 / SECONDS / 1e9"],
}

_FETCH_SIZE, _WRITE_SIZE = "1024 * FETCH_SIZE", "1024 * WRITE_SIZE"
_OLD_FETCH_SIZE = (
    f"{_FETCH_SIZE} # bytes read come from FETCH_SIZE: older ROCm halves it on gfx950 and gfx1151,"
    " and gives about 0 on gfx12"
)
_WHICH = Unavailable(
    "the formula depends on the GPU, which the recording does not name; give `thapi metrics --arch`"
)

_AMD: Terms = _ANY | {
    # Capped at 100, since the two counters may come from different passes.
    "compute.gpu_utilization": ["min(100, 100 * GRBM_GUI_ACTIVE / GRBM_COUNT)", "GPUBusy"],
    "READ": [_WHICH, _OLD_FETCH_SIZE],
    "WRITTEN": [_WHICH, _WRITE_SIZE],
}

_NO_FORMULA = Unavailable("there is no formula for this GPU")
_OTHER_AMD: Terms = _AMD | {
    "READ": [_NO_FORMULA, _FETCH_SIZE],
    "WRITTEN": [_NO_FORMULA, _WRITE_SIZE],
    "FLOP": [_NO_FORMULA],
    "compute.occupancy": ["OccupancyPercent"],
    "memory.l2_hit_rate": [
        *(f"100 * {l2}_HIT_sum / ({l2}_HIT_sum + {l2}_MISS_sum)" for l2 in ("TCC", "GL2C")),
        "L2CacheHit",
    ],
}

_CDNA: Terms = _AMD | {
    "CU_CYCLES": [
        "GRBM_GUI_ACTIVE / DIES * CUS"
        " # CU activity and occupancy read low for short kernels: their cycles include the launch"
    ],
    "compute.cu_activity": ["min(100, 100 * SQ_BUSY_CU_CYCLES / CU_CYCLES)"],
    # The counter ticks every fourth cycle, and a CU holds 32 waves.
    "compute.occupancy": ["min(100, 100 * 4 * SQ_WAVE_CYCLES / CU_CYCLES / 32)", "OccupancyPercent"],
    "FLOP": [_WHICH],
    "memory.bytes_transferred_l2": ["128 * TCC_REQ_sum"],
    "memory.bytes_transferred_l1": [_WHICH],
    "memory.l1_hit_rate": [
        f"max(0, 100 * (1 - (TCP_TCC_READ_REQ_sum + TCP_TCC_WRITE_REQ_sum{atomics})"
        f" / TCP_TOTAL_CACHE_ACCESSES_sum)){caveat}"
        for atomics, caveat in (
            (" + TCP_TCC_ATOMIC_WITH_RET_REQ_sum + TCP_TCC_ATOMIC_WITHOUT_RET_REQ_sum", ""),
            ("", " # the L1 hit rate counts atomics as hits: their counters were not recorded"),
        )
    ],
    "memory.l2_hit_rate": ["100 * TCC_HIT_sum / (TCC_HIT_sum + TCC_MISS_sum)", "L2CacheHit"],
    "memory.l2_bandwidth": [
        "128 * TCC_REQ_sum / SECONDS / 1e9",
        "128 * (TCC_HIT_sum + TCC_MISS_sum) / SECONDS / 1e9",
    ],
    "memory.coalescing_efficiency": [
        "min(100, 1600 * TA_TOTAL_WAVEFRONTS_sum / TCP_TOTAL_ACCESSES_sum)",
        "min(100, 1600 * (SQ_INSTS_VMEM_RD + SQ_INSTS_VMEM_WR) / TCP_TOTAL_ACCESSES_sum)",
    ],
    "memory.global_load_efficiency": ["min(100, 100 * SQ_INSTS_VMEM_RD / TCP_TCC_READ_REQ_sum)"],
    "memory.global_store_efficiency": ["min(100, 100 * SQ_INSTS_VMEM_WR / TCP_TCC_WRITE_REQ_sum)"],
    "memory.lds_bank_conflicts": ["SQ_LDS_BANK_CONFLICT / SQ_INSTS_LDS"],
    "memory.atomic_latency": ["TCC_EA0_ATOMIC_LEVEL_sum / TCC_EA0_ATOMIC_sum"],
}


def _cdna_flop(*narrow: str, has_xf32: bool = False) -> list[str | Unavailable]:
    vector = " + ".join(
        f"SQ_INSTS_VALU_ADD_{p} + SQ_INSTS_VALU_MUL_{p} + SQ_INSTS_VALU_TRANS_{p} + 2 * SQ_INSTS_VALU_FMA_{p}"
        for p in ("F16", "F32", "F64")
    )

    def matrix(*more: str) -> str:
        return " + ".join(f"SQ_INSTS_VALU_MFMA_MOPS_{p}" for p in ("F16", "BF16", "F32", "F64", *more))

    def total(*more: str) -> str:
        return f"64 * ({vector}) + 512 * ({matrix(*more)})"

    def checked(*more: str) -> str:
        return f"{total(*more)} + if_counted(SQ_INSTS_MFMA, {matrix(*more, 'I8')})"

    unchecked = "matrix work of a type whose counter was not recorded, such as int8 or XF32, passes unnoticed"
    too_low = "FLOP leave out matrix work below 16 bits: its counters were not recorded"
    return [
        *([checked(*narrow, "XF32")] if has_xf32 else []),
        checked(*narrow),
        *([f"{total(*narrow, 'XF32')} # {unchecked}"] if has_xf32 else []),
        f"{total(*narrow)} # {unchecked}",
        *([f"{total()} # {too_low}"] if narrow else []),
    ]


def _written(all_requests: str, wide: str) -> list[str | Unavailable]:
    return [f"64 * {wide} + 32 * ({all_requests} - {wide})", _WRITE_SIZE]


def _by_size(counter: str, *sizes: int) -> str:
    return " + ".join(f"{size} * {counter}_{size}B_sum" for size in sizes)


_GFX90A: Terms = _CDNA | {
    "READ": ["32 * TCC_EA_RDREQ_32B_sum + 64 * (TCC_EA_RDREQ_sum - TCC_EA_RDREQ_32B_sum)", _FETCH_SIZE],
    "WRITTEN": _written("TCC_EA_WRREQ_sum", "TCC_EA_WRREQ_64B_sum"),
    "FLOP": _cdna_flop(),
    "memory.bytes_transferred_l1": ["64 * TCP_TOTAL_CACHE_ACCESSES_sum"],
    "memory.atomic_latency": [Unavailable("the counter of atomic latency is broken on gfx90a")],
}

_GFX942: Terms = _CDNA | {
    "READ": [
        "128 * TCC_BUBBLE_sum + 64 * (TCC_EA0_RDREQ_sum - TCC_BUBBLE_sum - TCC_EA0_RDREQ_32B_sum)"
        " + 32 * TCC_EA0_RDREQ_32B_sum",
        _FETCH_SIZE,
    ],
    "WRITTEN": _written("TCC_EA0_WRREQ_sum", "TCC_EA0_WRREQ_64B_sum"),
    "FLOP": _cdna_flop("F8"),
    "memory.bytes_transferred_l1": ["128 * TCP_TOTAL_CACHE_ACCESSES_sum"],
}

_GFX950: Terms = _GFX942 | {
    # TCC_BUBBLE stays 0 here, so the formula of gfx942 gives half of the bytes.
    "READ": [
        _by_size("TCC_EA0_RDREQ", 32, 64, 128),
        "128 * TCC_EA0_RDREQ_128B_sum + 32 * TCC_EA0_RDREQ_32B_sum"
        " + 64 * (TCC_EA0_RDREQ_sum - TCC_EA0_RDREQ_128B_sum - TCC_EA0_RDREQ_32B_sum)",
        "128 * (TCC_EA0_RDREQ_sum - TCC_EA0_RDREQ_32B_sum) + 32 * TCC_EA0_RDREQ_32B_sum"
        " # bytes read are an estimate, up to twice too high: requests of 64 B were not recorded apart,"
        " and count as whole lines of 128 B",
        _OLD_FETCH_SIZE,
    ],
    "FLOP": _cdna_flop("F8", "F6F4", has_xf32=True),
}

_RDNA_ANY: Terms = _AMD | {
    "FLOP": [Unavailable("RDNA has no counters of floating-point operations")],
    "compute.occupancy": ["OccupancyPercent"],
    "memory.bytes_transferred_l2": ["128 * (GL2C_HIT_sum + GL2C_MISS_sum)"],
    "memory.l2_hit_rate": ["100 * GL2C_HIT_sum / (GL2C_HIT_sum + GL2C_MISS_sum)", "L2CacheHit"],
    "memory.lds_bank_conflicts": ["100 * SQC_LDS_BANK_CONFLICT / SQC_LDS_IDX_ACTIVE", "LDSBankConflict"],
}

_RDNA: Terms = _RDNA_ANY | {
    "READ": [_by_size("GL2C_EA_RDREQ", 32, 64, 96, 128), _FETCH_SIZE],
    "WRITTEN": _written("GL2C_MC_WRREQ_sum", "GL2C_EA_WRREQ_64B_sum"),
}

_HALVED = " # ROCm from before February 2026 counts only half of the L2 and memory traffic of gfx1151"
_GFX1151: Terms = _RDNA | {
    term: [f"{formula}{_HALVED}" for formula in _RDNA[term]]
    for term in ("READ", "WRITTEN", "memory.bytes_transferred_l2")
}

_GFX1201: Terms = _RDNA_ANY | {
    # Most requests are of 256 B, and older ROCm has no counter of that size.
    "READ": [
        "256 * (GL2C_EA_RDREQ_sum - GL2C_EA_RDREQ_32B_sum - GL2C_EA_RDREQ_64B_sum - GL2C_EA_RDREQ_128B_sum)"
        f" + {_by_size('GL2C_EA_RDREQ', 32, 64, 128)}",
        "256 * GL2C_EA_RDREQ_sum # bytes read are an estimate: every request counts as 256 B",
        _OLD_FETCH_SIZE,
    ],
    "WRITTEN": [Unavailable("the size of a write request on gfx1201 is not established"), _WRITE_SIZE],
}


def _sass(precision: str, lanes: int = 1, packed: str = "") -> tuple[list[str | Unavailable], str]:
    """Returns the formulas for a precision's FLOP in a launch, and the one for its FLOP per second."""

    def total(suffix: str) -> str:
        add, mul, fma = (
            f"smsp__sass_thread_inst_executed_op_{precision}{op}{packed}_pred_on.sum{suffix}"
            for op in ("add", "mul", "fma")
        )
        return f"{lanes} * ({add} + {mul} + 2 * {fma})"

    rate = f"{total('.per_cycle_elapsed')} * CLOCK"
    return [total(""), f"{rate} * SECONDS"], rate


_PRECISIONS = {
    "HALF": _sass("h", lanes=2),  # every such instruction has two lanes, and ncu's roofline counts both
    "SINGLE": _sass("f"),
    "DOUBLE": _sass("d"),
}


def _recorded_precisions(formula: str, suffix: str = "") -> list[str | Unavailable]:
    """Returns ``formula`` for the sum over each choice of precisions, the fullest first."""
    formulas: list[str | Unavailable] = []
    for chosen in (each for size in (3, 2, 1) for each in itertools.combinations(_PRECISIONS, size)):
        absent = " and ".join(name.lower() for name in _PRECISIONS if name not in chosen)
        caveat = f" # FLOP leave out {absent} precision, whose counters were not recorded" if absent else ""
        formulas.append(formula.format(" + ".join(name + suffix for name in chosen)) + caveat)
    return formulas


def _dram(direction: str) -> list[str | Unavailable]:
    names = direction, f"op_{direction}"
    return [
        *(f"dram__bytes_{name}.sum" for name in names),
        *(f"32 * dram__sectors_{name}.sum" for name in names),
        *(f"dram__bytes_{name}.sum.per_second * SECONDS" for name in names),
        *(f"32 * dram__sectors_{name}.sum.per_second * SECONDS" for name in names),
    ]


def _dram_rate(term: str, direction: str) -> list[str | Unavailable]:
    return [
        f"{term} / SECONDS / 1e9",
        *(f"dram__bytes_{op}{direction}.sum.per_second / 1e9" for op in ("", "op_")),
    ]


def _hit_rate(cache: str) -> list[str | Unavailable]:
    hits, misses = (f"{cache}__t_sectors_lookup_{each}.sum" for each in ("hit", "miss"))
    return [f"{cache}__t_sector_hit_rate.pct", f"100 * {hits} / ({hits} + {misses})"]


def _sector_use(operation: str) -> list[str | Unavailable]:
    name = f"smsp__sass_average_data_bytes_per_sector_mem_global{operation}"
    return [f"{name}.pct", f"100 * {name}.ratio / 32"]


_ELAPSED = "avg.pct_of_peak_sustained_elapsed"
_CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared"

_NVIDIA: Terms = _ANY | {
    "READ": _dram("read"),
    "WRITTEN": _dram("write"),
    "CLOCK": [f"{unit}__cycles_elapsed.avg.per_second" for unit in ("smsp", "sm", "gpc")],
    **{name: totals for name, (totals, _) in _PRECISIONS.items()},
    **{f"{name}_RATE": [rate] for name, (_, rate) in _PRECISIONS.items()},
    "PACKED": ["0"],
    "PACKED_RATE": ["0"],
    "TENSOR": [
        TENSOR_FLOP,
        "if_idle(sm__pipe_tensor_cycles_active.sum)",
        f"if_idle(sm__pipe_tensor_cycles_active.{_ELAPSED})",
        "if_idle(sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active)",
        "if_idle(sm__inst_executed_pipe_tensor.sum)",
        "0 # FLOP leave out tensor cores: their counters were not recorded",
    ],
    "FLOP": _recorded_precisions("{} + PACKED + TENSOR"),
    "compute.hbm_gflops": [
        "FLOP / SECONDS / 1e9",
        *_recorded_precisions("({} + PACKED_RATE + if_idle(TENSOR)) / 1e9", "_RATE"),
    ],
    "memory.hbm_read_bandwidth": _dram_rate("READ", "read"),
    "memory.hbm_write_bandwidth": _dram_rate("WRITTEN", "write"),
    "compute.hbm_arithmetic_intensity": [
        "FLOP / memory.bytes_transferred_hbm",
        "1e9 * compute.hbm_gflops / dram__bytes.sum.per_second",
    ],
    "compute.gpu_utilization": [f"gr__cycles_active.{_ELAPSED}"],
    "compute.cu_activity": [
        f"sm__cycles_active.{_ELAPSED}",
        "100 * sm__cycles_active.avg / gpc__cycles_elapsed.max",
    ],
    "compute.occupancy": ["sm__warps_active.avg.pct_of_peak_sustained_active"],
    "memory.hbm_bandwidth_utilization": [
        f"dram__throughput.{_ELAPSED}",
        f"gpu__dram_throughput.{_ELAPSED}",
        *_ANY["memory.hbm_bandwidth_utilization"],
    ],
    "memory.bytes_transferred_hbm": [
        "READ + WRITTEN",
        "dram__bytes.sum",
        "32 * dram__sectors.sum",
        "dram__bytes.sum.per_second * SECONDS",
    ],
    "memory.bytes_transferred_l2": ["lts__t_bytes.sum", "32 * lts__t_sectors.sum"],
    "memory.bytes_transferred_l1": ["l1tex__t_bytes.sum", "32 * l1tex__t_sectors.sum"],
    "memory.l1_hit_rate": _hit_rate("l1tex"),
    "memory.l2_hit_rate": _hit_rate("lts"),
    "memory.coalescing_efficiency": _sector_use(""),
    "memory.global_load_efficiency": _sector_use("_op_ld"),
    "memory.global_store_efficiency": _sector_use("_op_st"),
    "memory.lds_bank_conflicts": [
        f"{conflicts} / (smsp__inst_executed_op_shared_ld.sum + smsp__inst_executed_op_shared_st.sum)"
        for conflicts in (f"{_CONFLICTS}.sum", f"({_CONFLICTS}_op_ld.sum + {_CONFLICTS}_op_st.sum)")
    ],
}

_PACKED, _PACKED_RATE = _sass("f", lanes=2, packed="2")
_NO_PACKED = "0 # FLOP leave out packed single precision, whose counters were not recorded"
_SM_100: Terms = _NVIDIA | {"PACKED": [*_PACKED, _NO_PACKED], "PACKED_RATE": [_PACKED_RATE, _NO_PACKED]}

_SM_120: Terms = _NVIDIA | {
    term: [f"dram__bytes_op_{direction}.sum", *_NVIDIA[term]]
    for term, direction in (("READ", "read"), ("WRITTEN", "write"))
}

# "cdna" and "rdna" are for recordings that do not name their GPU, and "amd" for those of any other GPU.
FORMULAS: dict[str, Terms] = {
    "gfx90a": _GFX90A,
    "gfx942": _GFX942,
    "gfx950": _GFX950,
    **dict.fromkeys(("gfx1030", "gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150"), _RDNA),
    "gfx1151": _GFX1151,
    **dict.fromkeys(("gfx1200", "gfx1201"), _GFX1201),
    "nvidia": _NVIDIA,
    "sm_100": _SM_100,
    "sm_120": _SM_120,
    "cdna": _CDNA,
    "rdna": _RDNA_ANY,
    "amd": _OTHER_AMD,
}
