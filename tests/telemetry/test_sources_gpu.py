"""Needs an NVIDIA GPU with GPM or DCGM, on a machine whose GPUs nothing else is using."""

import contextlib
import time

import pytest

from thapi_py.telemetry.monitor import Monitor
from thapi_py.telemetry.source import Settings

pytestmark = pytest.mark.gpu
SPIN = b""".version 7.0
.target sm_50
.address_size 64
.visible .entry spin() {
  .reg .u64 %now, %end;
  .reg .pred %more;
  mov.u64 %end, %globaltimer;
  add.u64 %end, %end, 50000000;
again:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %more, %now, %end;
  @%more bra again;
  ret;
}\0"""


def checked(result):
    assert result[0] == 0, result
    return result[-1]


def test_sm_activity_tells_idle_from_one_block_from_full():
    from cuda.bindings import driver as cu

    checked(cu.cuInit(0))
    checked(cu.cuCtxSetCurrent(checked(cu.cuDevicePrimaryCtxRetain(checked(cu.cuDeviceGet(0))))))
    spin = checked(cu.cuModuleGetFunction(checked(cu.cuModuleLoadData(SPIN)), b"spin"))

    def run(blocks):
        end = time.monotonic() + 1.5
        while time.monotonic() < end:
            if blocks:
                checked(cu.cuLaunchKernel(spin, blocks, 1, 1, 256, 1, 1, 0, 0, 0, 0))
            checked(cu.cuCtxSynchronize())
        gpus = [values for name, values in monitor.read().items() if name.startswith("nvidia")]
        return max(gpus, key=lambda values: values.get("smact", -1))

    with contextlib.closing(Monitor(Settings())) as monitor:
        idle, one, full = run(0), run(1), run(2048)
        if notes := [note for note in monitor.new_notes() if "no SM activity" in note]:
            pytest.skip(notes[0])
    assert idle["smact"] < 5
    assert one["busy"] > 80 and one["smact"] < 15
    assert full["smact"] > 70 and full["smocc"] > 40
