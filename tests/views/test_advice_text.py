import unicodedata

import pytest

from thapi_py.analysis.advice.findings import Advice, Bandwidth, DeviceUse, Finding, Gap
from thapi_py.views.advice_text import render

SITE = "/home/" + "a/long/path/" * 10 + "計算" * 30 + ".c:12"
ADVICE = Advice(
    [
        Finding(
            "allocation-in-loop",
            "A title " * 6,
            "word " * 50 + "f" * 80,
            "Do this.",
            5,
            "rank 1",
            9,
            2,
            [SITE],
        )
    ],
    [DeviceUse("node", 1, 5, 5, 5, 5, 5, [Gap(0, 5, "g" * 70, 5, site=SITE)], 3, "Acme GPU " * 8)],
    [Bandwidth("pageable to pageable", 10**12, 10**11, 10**11)],
)


def columns(line):
    return len(line) + sum(unicodedata.east_asian_width(each) == "W" for each in line)


@pytest.mark.parametrize("width", [60, 80, 200])
def test_no_line_is_wider_than_the_terminal_and_no_text_is_lost(width):
    fitted, piped = render(ADVICE, width), render(ADVICE, None)
    assert max(map(columns, fitted.splitlines())) <= width
    assert "".join(fitted.split()).startswith("".join(piped.partition("Direction")[0].split()))
    assert all(each in fitted for each in ("1000000000000", "100.00GB", "1.67min", "1.00GB/s"))


def test_a_pipe_wraps_only_a_findings_sentences():
    lines = render(ADVICE, None).splitlines()
    assert f"   at {SITE}" in lines
    assert 95 < max(len(line) for line in lines if "word" in line) <= 100
