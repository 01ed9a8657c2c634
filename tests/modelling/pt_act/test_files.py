import json

import numpy as np
import pytest
from pytest import approx
from support import FIXTURES

from thapi_py.base.errors import ThapiError
from thapi_py.modelling.pt_act import files

pytestmark = pytest.mark.quick


@pytest.fixture
def read(tmp_path):
    def samples(content, encoding="utf-8", **columns):
        (tmp_path / "in").write_text(content if isinstance(content, str) else json.dumps(content), encoding)
        return files.read(tmp_path / "in", files.Columns(**columns), samples.notes.append)

    samples.notes = []
    return samples


@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        ("power,pt_act\n20.5,0\n75,83.25\n", {}),
        ("My run\r\n\r\nPT Active (%);Power [W]\r\n0;20,5\r\n83,25;75\r\n", {"encoding": "utf-16"}),
        ("time_s\tpower_w\tactivity_pct\n0\t20.5 W\t0%\n1\t75W\t83.25 %\n", {"encoding": "utf-8-sig"}),
        ("avg_power,power_active,avg_pt_active\n20.5,0.5,0\n75,55,83.25\n", {}),
        ("pwr,activity\n20.5,0\n0,50\n30,\n,7\n75,83.25\n", {}),
        ("a,b,power\n20.5,0,1\n75,83.25,1\n", {"power": "A", "activity": "b"}),
    ],
)
def test_csv_as_it_is_saved(read, text, keywords):
    [found] = read(text, **keywords)
    assert (list(found.power), list(found.activity), read.notes) == ([20.5, 75], [0, 83.25], [])


def test_a_row_without_a_job_is_of_the_one_before(read):
    [found] = read("Job ID,power,activity\n,20,0\nb,20,0\n,20,0\na,20,0\n,20,0\nb,20,0\n")
    assert [found.job_names[each] for each in found.jobs] == list("bbbaab")


def test_activity_that_cannot_be_trusted(read):
    read("ID,hostcpu %,pwr W,pt_act %\n0,1,75,83\n")
    read("avg_power,avg_pt_active,event_count\n75,40,2\n")
    assert "is not measured" in read.notes[0] and "can halve" in read.notes[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no heading with both"),
        ("power (mW),activity\n20000,0\n", "has no heading with both"),
        ("power,activity\n20000,0\n", "line 2: 20000 is not a power in watts"),
        ("power,activity\n20,900\n", "line 2: 900 is not an activity in percent"),
        ("power,activity\n20,high\n", "line 2: 'high' is not a number"),
        ("power,pt_act,activity\n20,0,0\n", "choose with --activity-column"),
        ("us_from_start,Power_Watts,PT_Active_Percent\n0,30,4\n900,40,50\n", "idle rows were removed"),
        ('{"traceEvents": [', "not valid JSON"),
        ({"a": 1}, "no list of traceEvents"),
        ([{"name": "add Cmpt Exec", "attr": {"Power": "0x1"}}], "no Power and no PT Active counter; IBM's"),
        ([{"name": "Power", "ts": 1, "args": {"Watts": 20}}], "has no PT Active counter"),
        ([{"name": "Power", "args": {"Watts": 20}}], "event 1: null is not a time"),
        ([{"name": "Power", "ts": 1, "args": {"Watts": "20"}}], 'event 1: "20" is not a power'),
    ],
)
def test_what_is_refused(read, content, message):
    with pytest.raises(ThapiError) as error:
        read(content)
    assert message in str(error.value)


def counter(name, steps, pid=0):
    unit = "Watts" if name == "Power" else "Percent"
    return [{"name": name, "ph": "C", "pid": pid, "ts": ts, "args": {unit: value}} for ts, value in steps]


def test_activity_is_averaged_over_whole_readings_of_power(read):
    power = [(0, 30), (250, 50), (1000, 70), (4000, 0), (4100, 60), (5000, 99)]
    activity = [(500, 40), (2500, 80), (2500, 0), (4000, 10)]  # one kernel begins as another ends
    other = counter("Power", [(0, 21), (2500, 99)], 1) + counter("PT Active", [(0, 0)], 1)
    first, second = read(
        {"traceEvents": counter("Power", power) + counter("PT Active", activity)[::-1] + other}
    )
    assert [*first.power, *first.activity] == approx([45, 70, 60, 20, 60, 10])
    assert first.left_out == 1
    assert (list(second.power), list(second.activity)) == ([21, 21], [0, 0])


def test_the_timeline_of_aiu_smis_script(read):
    [found] = read(
        "us_from_start,Power_Watts,PT_Active_Percent\n0,30,\n500,30,40\n1000,70,0\n1100,70,50\n2000,9,0\n"
    )
    assert [*found.power, *found.activity] == approx([30, 70, 20, 45])


def test_a_trace_that_ibms_analyzer_wrote(fit, shipped):
    model, record = fit(FIXTURES / "spyre/flex_jobs.json.xz")
    assert [each["job"] for each in record["by_job"]] == ["job 0", "job 1", "job 2", "job 3"]
    assert model.idle_power == approx(20, abs=0.01)
    watts = np.arange(20.5, 65)
    assert [model.from_power(each) for each in watts] == approx(shipped("encoder", watts), abs=2)
