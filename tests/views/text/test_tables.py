import subprocess
import sys

from thapi_py.views.text import tables


def test_the_tally_does_not_import_rich():
    code = "import sys, thapi_py.cli.iprof.tally; print('rich' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_names_stay_text_and_are_never_wrapped(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    long = "word " * 2000 + "end"
    assert tables.aligned([["[red]:smile:", "1", long], ["\x1b[/b]", "200", ""]], right=[1]) == [
        f"[red]:smile:    1  {long}",
        r"\x1b[/b]      200",
    ]


def test_bars():
    assert tables.aligned([["a", "1"], ["bb", "22"]], right=[1], bars=True) == ["a  |  1", "bb | 22"]


def test_hidden_cells_keep_their_width_in_upstreams_layout():
    rows = [["Name", "Min", "Error"], ["{0}", "1", "0"], ["Total", "1", "0"]]
    assert tables.upstream(rows, hidden=[2], hidden_in_last=[1]) == [
        " Name | Min |         ",
        "  {0} |   1 |         ",
        "Total |               ",
    ]
