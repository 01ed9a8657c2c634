import json

import numpy as np
import pytest

from thapi_py.telemetry import spyre_activity


def ibm(kind, watts):
    """aiu-smi's curves, from its own formulas, for a card that idles at 20 W."""
    x = np.maximum(watts - 20, 0)
    if kind == "decoder":
        return np.where(
            x < 15, 0.2977 - 0.0099 * x, 68.4298 + 16.0466 / (1 + np.exp(-1.21865 * (x - 53.1163)))
        )
    return np.where(x < 23, 2.64 + 1.76 * x, 58.78781248 + 4.1989422 / (1 + np.exp(-5 * (x - 26.26734353))))


@pytest.fixture
def shipped():
    return ibm


@pytest.fixture
def recording():
    """Gives the watts, activity and job of samples: jobs of random powers, each after a pause."""

    def make(kind="decoder", jobs=4, size=200, noise=2, power_noise=0.2, seed=0):
        draw = np.random.default_rng(seed)
        watts = np.concatenate(
            [np.append([20] * (size // 4), draw.uniform(20, 90, size)) for _ in range(jobs)]
        )
        activity = (ibm(kind, watts) + draw.normal(0, noise, len(watts))).clip(0, 100)
        return (
            watts + draw.normal(0, power_noise, len(watts)),
            activity,
            np.arange(jobs).repeat(len(watts) // jobs),
        )

    return make


@pytest.fixture
def table(tmp_path):
    """Writes columns as CSV, and gives the file's path."""

    def write(name="samples.csv", **columns):
        rows = [columns, *zip(*columns.values(), strict=True)]
        (tmp_path / name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return tmp_path / name

    return write


@pytest.fixture
def fit(in_process, tmp_path):
    """Gives the model as ``thapi smi`` loads it, and what its file says of the fit."""

    def run(*arguments):
        printed = json.loads(in_process("fit-pt-act", "--json", "--no-plot", *arguments).out)
        return spyre_activity.load(tmp_path / "pt_act.json"), printed["fit"]

    return run
