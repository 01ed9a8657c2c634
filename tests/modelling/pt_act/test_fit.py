import json
import sys
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from pytest import approx
from support.terminal import fitting

WATTS = np.arange(20, 90, 0.1)
JUMPS = {"decoder": 35, "encoder": 43}


def misses(model, shipped, kind, shift=0):
    """At each tenth of a watt, except within half a watt of the jump, which no samples can place exactly."""
    watts = WATTS[abs(WATTS - JUMPS[kind]) > 0.5]
    return abs(np.array([model.from_power(each + shift) for each in watts]) - shipped(kind, watts))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", JUMPS)
def test_noisy_samples_give_the_shipped_curves_back(recording, table, fit, shipped, kind, seed):
    power, activity, _ = recording(kind, jobs=6, size=500, seed=seed)
    model, record = fit(table(power=power, pt_act=activity))
    assert misses(model, shipped, kind).max() < 2
    assert model.idle_power == approx(20, abs=0.1)
    assert (record["jobs"], record["holds_out"], len(record["by_job"])) == (6, "jobs", 6)
    assert 1 < record["held_out"]["mean_absolute"] < 2  # the noise alone gives up to 1.6


@pytest.mark.parametrize("kind", JUMPS)
def test_one_sweep_on_a_card_with_another_idle_power(table, fit, shipped, kind):
    watts = np.linspace(20, 90, 2000)
    activity = shipped(kind, watts) + np.random.default_rng(0).normal(0, 2, 2000)
    model, record = fit(table(power=watts + 12, activity=activity))
    assert misses(model, shipped, kind, 12).max() < 2
    assert model.idle_power == approx(32, abs=0.5)
    assert (record["jobs"], record["holds_out"]) == (1, "parts")


def test_a_smooth_curve_of_another_shape(table, fit):
    """aiu-smi's curve for the first generation."""
    x = np.random.default_rng(0).uniform(0, 60, 2000)
    curve = np.where(
        x < 27, 1.3573 * x - 6.6646, 15.6669 + 68.1358 / (1 + np.exp(-0.2109 * (x - 33.7355)))
    ).clip(0)
    model, _ = fit(table(power=20 + x, activity=curve + np.random.default_rng(1).normal(0, 2, 2000)))
    assert max(abs(model.from_power(20 + a) - b) for a, b in zip(x, curve, strict=True)) < 2


def test_long_pauses_and_copies_do_not_move_the_idle_power_or_the_line(recording, table, fit, shipped):
    power, activity, _ = recording("encoder", size=750)
    pause = np.random.default_rng(1).normal(20, 0.2, 8000)
    model, _ = fit(table(power=np.append(power, pause), activity=np.append(activity, [0] * 8000)))
    assert misses(model, shipped, "encoder").max() < 2
    power, activity, _ = recording()
    model, _ = fit(table(power=np.append(power, pause[:600] + 10), activity=np.append(activity, [0] * 600)))
    assert model.idle_power == approx(20, abs=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_jobs_are_found_with_a_noisy_sensor_and_on_a_warm_card(recording, table, fit, seed):
    power, activity, job = recording(jobs=6, power_noise=2.5, seed=seed)
    model, record = fit(table(power=power, activity=activity))
    assert (model.idle_power, record["jobs"]) == (approx(20, abs=1), 6)
    power, activity, job = recording(jobs=6, seed=seed)
    _, record = fit(table(power=power + 5 * (job > 0), activity=activity))
    assert record["jobs"] == 6


@pytest.mark.parametrize("seed", range(8))
def test_activity_that_reaches_100_percent(table, fit, seed):
    draw = np.random.default_rng(seed)
    x = np.append([0] * 100, draw.uniform(0, 70, 900))
    activity = np.minimum(3 * x, 100) + draw.normal(0, 2, 1000)
    model, _ = fit(table(power=20 + x, activity=activity.clip(0, 100)))
    assert [model.from_power(20 + each) for each in (0, 10, 25, 60)] == approx([0, 30, 75, 100], abs=2)


def test_a_held_out_job_is_not_in_its_own_model(recording, table, fit):
    power, activity, job = recording(jobs=2, noise=0, power_noise=0)
    activity = np.where((job == 1) & (power >= 35), activity + 10, activity)
    _, record = fit(table(power=power, activity=activity, job=np.array(["b", "a"])[job]))
    raised = [10 * ((job == each) & (power >= 35)).sum() / (job == each).sum() for each in (0, 1)]
    assert {each["job"]: each["bias"] for each in record["by_job"]} == approx(
        {"b": raised[0], "a": -raised[1]}, abs=0.6
    )


def test_each_file_has_its_own_jobs_and_counts_once(recording, table, fit):
    for name, seed in (("a.csv", 0), ("b.csv", 1)):
        power, activity, _ = recording(jobs=1, seed=seed)
        table(name, power=power, activity=activity)
    model, record = fit("a.csv", "b.csv", "b.csv", "--idle-power=19")
    assert [(each["job"], each["samples"]) for each in record["by_job"]] == [
        ("job 1 of a.csv", 250),
        ("job 1 of b.csv", 250),
    ]
    assert model.idle_power == 19


def test_two_levels_of_power_give_a_flat_model_and_a_remark(table, in_process, fit):
    draw, is_busy = np.random.default_rng(0), np.arange(600) // 50 % 2
    path = table(
        power=20 + 50 * is_busy + draw.normal(0, 0.3, 600), activity=(80 * is_busy + draw.normal(0, 2, 600))
    )
    model, _ = fit(path)
    assert [model.from_power(each) for each in (10, 20, 40, 60, 70, 10**4)] == approx(
        [0, 0, 0, 80, 80, 80], abs=3
    )
    assert "so the curve is a guess there" in in_process("fit-pt-act", path, "--no-plot").out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p, a: (p[:0], a[:0]), "0 samples are too few"),
        (lambda p, a: (p[30:70], a[30:70]), "40 samples are too few; it takes 50"),
        (lambda p, a: (p[p < 30], a[p < 30]), "no busy stretch"),
        (lambda p, a: (p[p > 40], a[p > 40]), "no idle stretch"),
        (lambda *_: (np.linspace(55, 90, 1000), [0, *[75] * 19] * 50), "mostly busy even at"),
        (lambda *_: (([20] * 99 + [60]) * 25, ([0] * 99 + [70]) * 25), "scattered spikes"),
        (lambda p, a: (p, a / 100), "if it is a fraction"),
        (lambda p, a: (p * 0 + 50, a), "no idle stretch or no busy one"),
        (lambda *_: (np.linspace(20, 90, 1000), [0, 0, 0, 70] * 250), "does not follow the power"),
    ],
)
def test_samples_that_give_no_model(recording, table, in_process, tmp_path, change, message):
    power, activity = change(*recording()[:2])
    done = in_process("fit-pt-act", table(power=power, activity=activity), status=1)
    assert "no model: " in done.err and message in done.err
    assert [each.name for each in tmp_path.iterdir()] == ["samples.csv"]


def test_the_report_and_its_plot(recording, table, in_process, tmp_path):
    power, activity, job = recording()
    path = table(power=power, activity=activity, job=[f"<b>\x1b[2J{each}" for each in job])
    done = in_process("fit-pt-act", path)
    error = json.loads((tmp_path / "pt_act.json").read_text())["fit"]["held_out"]["mean_absolute"]
    assert done.out.startswith("1,000 samples in 4 jobs") and r"<b>\x1b[2J3" in done.out
    assert f"Held-out jobs 1,000 {error:.2f}" in " ".join(done.out.split())
    texts = {each.text for each in ET.parse(tmp_path / "pt_act.svg").iter("{http://www.w3.org/2000/svg}text")}
    assert {"Samples", "Fit", "Idle: 20.0 W", "Held-out error"} <= texts
    assert "Held-out jobs" in "".join(fitting(50, lambda: in_process("fit-pt-act", path, "--plot=a.html")))
    assert "&lt;b&gt;" in (tmp_path / "a.html").read_text()


def test_only_its_own_files_are_replaced(recording, table, in_process, tmp_path):
    power, activity, _ = recording()
    text = table(power=power, activity=activity).read_text()
    (tmp_path / "mine.svg").write_text("mine")
    for options, message in (
        (["-o", "samples.csv"], "is not an earlier model"),
        (["--plot", "mine.svg"], "name a new file with --plot"),
        (["-o", "new.svg"], "cannot both be"),
    ):
        assert message in in_process("fit-pt-act", "samples.csv", *options, status=1).err
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {
        "samples.csv": text,
        "mine.svg": "mine",
    }


def test_without_scipy(in_process, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert "pip install scipy" in in_process("fit-pt-act", "a.csv", status=1).err
