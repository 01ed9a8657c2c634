"""``Trace.plot`` and ``Trace.report`` in Chromium, inserted as Jupyter inserts a cell's output."""

import pytest
from playwright.sync_api import expect
from support import TIMEOUT

import thapi_py

pytestmark = pytest.mark.filterwarnings("ignore:the run was cut short")
expect.set_options(timeout=1000 * TIMEOUT)


def test_inline_pages_draw_and_take_their_height(job, visit, tmp_path):
    (tmp_path / "notebook.html").write_text("<!DOCTYPE html><div id=a></div><div id=b></div>")
    page, trace = visit(tmp_path / "notebook.html"), thapi_py.open(job[0])
    for cell, output in (("a", trace.plot("bandwidth", "flame-graph")), ("b", trace.report())):
        page.evaluate(f"html => document.getElementById('{cell}').innerHTML = html", output._repr_html_())
    plot, report = (page.frame_locator(f"#{cell} iframe") for cell in "ab")

    expect(plot.locator("h2")).to_have_count(1)
    expect(plot.locator(".scatterlayer .point")).to_have_count(2)  # the job's two sizes of copy
    expect(plot.locator("body")).to_contain_text("Flame graph")  # which it says that the trace lacks
    page.wait_for_function(
        """() => [...document.querySelectorAll("iframe")].every((each) =>
            each.height != 600 && each.contentDocument.documentElement.scrollHeight <= each.clientHeight)"""
    )
    report.get_by_role("link", name="Telemetry").click()
    expect(report.get_by_role("heading", name="Telemetry", level=2)).to_be_in_viewport()
