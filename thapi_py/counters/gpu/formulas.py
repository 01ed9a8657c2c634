"""Each architecture's formulas, as data.

A term lists alternative formulas. A run collects the counters of the first, and decoding uses the first whose
counters the recording has. A formula names counters, other terms, and SECONDS, PEAK, CUS and DIES. Text after
"#" is a caveat for the user.
"""

from __future__ import annotations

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
_WHICH = Unavailable("the formula depends on the GPU, which the recording does not name; give --arch")

_AMD: Terms = _ANY | {
    # Capped at 100, since the two counters may come from different passes.
    "compute.gpu_utilization": ["min(100, 100 * GRBM_GUI_ACTIVE / GRBM_COUNT)"],
    "READ": [_WHICH, _OLD_FETCH_SIZE],
    "WRITTEN": [_WHICH, _WRITE_SIZE],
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


def _sass(precisions: str, suffix: str) -> str:
    op = "smsp__sass_thread_inst_executed_op_{}_pred_on.sum" + suffix
    return " + ".join(
        f"{op.format(p + 'add')} + {op.format(p + 'mul')} + 2 * {op.format(p + 'fma')}" for p in precisions
    )


_ELAPSED = "avg.pct_of_peak_sustained_elapsed"
_PER_SECTOR = "smsp__sass_average_data_bytes_per_sector_mem_global"
_FLOP_RATE = f"({_sass('fd', '.per_cycle_elapsed')}) * smsp__cycles_elapsed.avg.per_second"
_NO_HALF = " # FLOP leave out half precision: its counters were not recorded"

_NVIDIA: Terms = _ANY | {
    "READ": ["dram__bytes_read.sum", "dram__bytes_op_read.sum"],
    "WRITTEN": ["dram__bytes_write.sum", "dram__bytes_op_write.sum"],
    "TENSOR": [
        TENSOR_FLOP,
        "if_idle(sm__pipe_tensor_cycles_active.sum)",
        f"if_idle(sm__pipe_tensor_cycles_active.{_ELAPSED})",
        "0 # FLOP leave out tensor cores: their counters were not recorded",
    ],
    "FLOP": [
        f"{_sass('hfd', '')} + TENSOR",
        f"{_sass('fd', '')} + TENSOR{_NO_HALF}",
        f"{_FLOP_RATE} * SECONDS + TENSOR{_NO_HALF}",
    ],
    "compute.hbm_gflops": ["FLOP / SECONDS / 1e9", f"({_FLOP_RATE} + if_idle(TENSOR)) / 1e9{_NO_HALF}"],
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
        "dram__bytes.sum.per_second * SECONDS",
    ],
    "memory.bytes_transferred_l2": ["lts__t_bytes.sum", "32 * lts__t_sectors.sum"],
    "memory.bytes_transferred_l1": ["l1tex__t_bytes.sum"],
    "memory.l1_hit_rate": ["l1tex__t_sector_hit_rate.pct"],
    "memory.l2_hit_rate": ["lts__t_sector_hit_rate.pct"],
    "memory.coalescing_efficiency": [f"{_PER_SECTOR}.pct"],
    "memory.global_load_efficiency": [f"{_PER_SECTOR}_op_ld.pct"],
    "memory.global_store_efficiency": [f"{_PER_SECTOR}_op_st.pct"],
    "memory.lds_bank_conflicts": [
        "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
        " / (smsp__inst_executed_op_shared_ld.sum + smsp__inst_executed_op_shared_st.sum)"
    ],
}

_SM_120: Terms = _NVIDIA | {term: _NVIDIA[term][::-1] for term in ("READ", "WRITTEN")}

# "cdna" and "rdna" are for recordings that do not name their GPU.
FORMULAS: dict[str, Terms] = {
    "gfx90a": _GFX90A,
    "gfx942": _GFX942,
    "gfx950": _GFX950,
    **dict.fromkeys(("gfx1030", "gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150"), _RDNA),
    "gfx1151": _GFX1151,
    **dict.fromkeys(("gfx1200", "gfx1201"), _GFX1201),
    "nvidia": _NVIDIA,
    "sm_120": _SM_120,
    "cdna": _CDNA,
    "rdna": _RDNA_ANY,
}
