"""The page in a browser. Expected values follow from ``write_job`` in conftest.py."""

import html
import re
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from support import FIXTURES, extract

from thapi_py.analysis.report import Report, gather
from thapi_py.analysis.tally.sections import Row, Section
from thapi_py.analysis.timeseries import curves
from thapi_py.base.filters import Filters
from thapi_py.ingest import save_summary
from thapi_py.store.sources import discover
from thapi_py.telemetry.metrics import UNITS
from thapi_py.views.report import telemetry
from thapi_py.views.report.page import SECTIONS, render

expect.set_options(timeout=30_000)  # as for all other waits
DEVICES = [
    "Acme GPU (0xa0) on node0",
    "Acme GPU (0xa1) on node0",
    "Acme GPU on node1",
    "Device 0xa3 on node1",
]
OVER_TIME = ["#means", "#lanes", "#metric-0", "#metric-3"]
# The texts whose contrast with what is behind them is under 4.5, as WCAG 2 defines it.
FAINT = """() => {
  const parts = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const light = (colour) => parts(colour).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
  function behind(element) {
    if (element.matches(".slice")) return getComputedStyle(element.querySelector("path")).fill;
    if (element.matches(".plot")) return element.querySelector(".main-svg").style.backgroundColor;
    const colour = getComputedStyle(element).backgroundColor;
    return parts(colour).length === 3 ? colour : behind(element.parentElement);
  }
  const hasText = (e) => [...e.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  return [...document.querySelectorAll("header *, main *")].filter(hasText).filter((element) => {
    const style = getComputedStyle(element);
    const ratio = light(element instanceof SVGElement ? style.fill : style.color) / light(behind(element));
    return !(Math.max(ratio, 1 / ratio) >= 4.5);
  }).map((element) => element.textContent);
}"""
# Plotly counts clicks by the clock, from the last drag on, so the real mouse may be too slow or too early.
DOUBLE_CLICK = """(plot) => {
  const area = plot.querySelector(".nsewdrag"), { x, y } = area.getBoundingClientRect();
  plot._mouseDownTime = 0;
  for (const type of ["mousedown", "mouseup", "mousedown", "mouseup"]) {
    area.dispatchEvent(new MouseEvent(type, { bubbles: true, clientX: x + 9, clientY: y + 9 }));
  }
}"""
ARE_DARK = """(wanted) => [document.body, ...document.querySelectorAll(".card, .plot .main-svg:first-child")]
  .every((each) => (getComputedStyle(each).backgroundColor.match(/\\d+/)[0] < 64) === wanted)"""


@pytest.fixture
def show(visit, tmp_path_factory):
    file = tmp_path_factory.getbasetemp() / "page.html"  # at one address, Plotly is compiled once

    def show_(source, width=1280):
        file.write_text(source, encoding="utf-8")
        return visit(file, width)

    return show_


def rows(page, place):
    page.wait_for_selector(f"{place} tbody tr")
    return page.eval_on_selector_all(
        f"{place} tr", "all => all.map(r => [...r.cells].map(c => c.textContent))"
    )


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def area(plot):
    """Scrolls to a plot, and returns the box inside its axes."""
    plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
    return plot.locator(".nsewdrag").bounding_box()


def drag(page, plot, begin, end):
    box = area(plot)
    page.mouse.move(box["x"] + begin * box["width"], box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + box["height"] / 2, steps=2)
    page.mouse.up()


def test_the_page_and_the_terminal_give_the_same_advice(job, job_page, visit, in_process):
    page, printed = visit(job_page), " ".join(in_process("advise", job[0]).out.replace("`", "").split())
    said = []
    for number, card in enumerate(page.locator(".finding").all(), 1):
        stake, heading, evidence, advice = card.locator("b, h3, p").all_text_contents()
        title, rule = heading.rsplit(" ", 1)
        said.append(f"{number}. {title} [{rule}]: {stake} at stake {evidence} {advice}")
    gaps = rows(page, "#gaps")[1:]
    for name, idle, busy, _, computing, copying, both in (devices := rows(page, "#devices")[1:]):
        said.append(f"{name}: busy {busy} (27%), idle {idle} (73%)")
        said.append(f"computing {computing}, copying {copying}, both at once {both}")
        said += ["gap of {} at {}, {}".format(*rest) for own, *rest in gaps if own == name]
    assert printed.partition(" Direction |")[0] == " ".join(said)

    assert (
        "[rank-imbalance]: 450.00ms (11%) at stake In rank 3 on node1: it made others wait for 1.80s"
        in said[1]
    )
    assert [row[:3] for row in devices] == [[name, "2.69s", "1.01s"] for name in DEVICES]
    assert texts(page, "#lanes .annotation-text") == [*DEVICES, "Calls on node0", "Calls on node1"]
    assert [row[2] for row in gaps[:5]] == ["111.00ms", "511.00ms", "911.00ms", "1.31s", "1.71s"]
    assert gaps[0][3] == "issuing thread in traced calls for 260.00ms (87%) in all"
    assert gaps[5][3] == "host in cuCtxSetLimit for 200.00ms"

    assert texts(page, ".advice code") == ["iprof --cpu-samples", "iprof --by-rank -r TRACE"]
    assert "`" not in page.inner_text("main")
    assert page.locator("main > *").first.locator("li").all_text_contents() == [
        "The run was cut short: ./app was killed by SIGSEGV (signal 11, Segmentation fault)."
    ]


def test_a_run_that_went_wrong_has_a_banner(show, tmp_path):
    extract(FIXTURES / "format1" / "problems.tar.xz", tmp_path)
    for name, reason in {
        "failed": "The program ended with status 3.",
        "killed-summary": "which stands for SIGKILL (signal 9, Killed).",
        "rank_killed": "rank 2 was killed by SIGKILL (signal 9, Killed).",
        "unfinished": "The recording did not finish",
        "node_gone": "(iprof -r on that host reads it",
    }.items():
        report = gather(discover([tmp_path / name]), Filters())
        page = show(render(report, ["run"]))
        assert reason in page.locator("main > *").first.inner_text()
        assert page.locator("#ending li").count() == 1 + (name == "node_gone")
        assert "`" not in page.inner_text("main")


def test_backticks_are_code_in_our_messages_and_stay_in_the_users_text(show):
    lines = ["command: sh -c '`date`'", "incomplete: ./a`b`c: see `<b>`"]
    page = show(render(Report("title", metadata=lines, losses=["raise `ulimit -f` or `-v`"] * 31), ["run"]))
    assert texts(page, "#metadata li") == ["command: sh -c '`date`'", "incomplete: ./a`b`c: see <b>"]
    assert texts(page, "#losses li:first-child code, .note code") == ["ulimit -f", "-v", "iprof -r"]


def test_telemetry_has_its_table_and_its_units_and_a_summary_keeps_the_table(job, show, tmp_path):
    page = show(render(job[1], ["telemetry"]))
    table = rows(page, "#readings")
    assert [row[0] for row in table[1:]] == ["host hostcpu", "nvidia0 actmem", "nvidia0 gtemp", "nvidia0 pwr"]
    assert table[2][2:4] == ["1.23GB", "3.70GB"]
    assert table[4][1:] == ["250.00W", "200.00W", "300.00W", "2,000.00J", "82", "2", "Power"]
    for place, tick in enumerate(["200W", "55°C", "2GB", "100%"]):
        assert tick in texts(page, f"#metric-{place} .ytick")
    assert telemetry.TITLES.keys() == UNITS.keys()

    shutil.copytree(job[0], tmp_path / "job")
    for host in (tmp_path / "job").glob("node*"):
        save_summary(host)
        shutil.rmtree(host / "ust")
        (host / "thapi_samples.tsv").unlink()
    page = show(render(gather(discover([tmp_path / "job"]), Filters()), ["telemetry"]))
    assert (rows(page, "#readings"), page.locator(".plot").count()) == (table, 0)


def test_a_histogram_of_another_name_survives_a_reset(job, show):
    page = show(render(job[1], ["durations"]))
    plot = page.locator("#durations-device .plot").first
    page.locator("#durations-device summary").first.click()
    drag(page, plot, 0.4, 0.7)
    page.locator("#durations-device select").first.select_option(label="cuMemcpy(MD)")
    assert rows(page, "#durations-device details")[1:] == [["1ms to 1.26ms", "40"]]
    ticks = plot.locator(".xtick")
    for reset in (lambda: plot.evaluate(DOUBLE_CLICK), plot.get_by_label("Reset the zoom").click):
        expect(ticks).to_have_text(["500us", "1ms", "2ms"])
        drag(page, plot, 0.3, 0.6)
        expect(ticks).to_have_text(["1ms"])
        reset()
    expect(ticks).to_have_text(["500us", "1ms", "2ms"])
    assert plot.locator(".point").bounding_box()["width"] > 10


def test_the_plots_over_time_zoom_together(job, show):
    def wait_for(begin, end):
        is_near = f"([a, b]) => Math.abs(a - {begin}) < 0.05 && Math.abs(b - {end}) < 0.05"
        ranges = f"{OVER_TIME}.map(id => document.querySelector(id).layout.xaxis.range)"
        page.wait_for_function(f"() => {ranges}.every({is_near})")

    page = show(render(job[1], ["utilisation", "telemetry"]))
    drag(page, page.locator("#means"), 0.25, 0.75)
    wait_for(1, 3)
    drag(page, page.locator("#lanes"), 0.5, 0.75)
    wait_for(2, 2.5)
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(ARE_DARK, arg=True)
    wait_for(2, 2.5)
    page.locator("#metric-0").evaluate(DOUBLE_CLICK)
    wait_for(0, 4)


def test_a_narrow_screen_keeps_the_plots_the_headings_and_the_names(job_page, visit):
    page = visit(job_page, 390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    boxes = [area(page.locator(each)) for each in OVER_TIME]
    assert min(box["width"] for box in boxes) > 240
    assert len({(box["x"], box["width"]) for box in boxes[:2]}) == 1
    drifts = page.eval_on_selector_all(
        ".scroll:has(table)",
        """all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => {
          each.scrollLeft = 1000;
          return each.querySelector("td").getBoundingClientRect().left - each.getBoundingClientRect().left;
        })""",
    )
    assert len(drifts) >= 8 and set(drifts) == {0}
    hidden = page.eval_on_selector_all(
        ".wordy tbody tr:first-child",
        """all => all.map(({ cells }) =>
          cells[0].getBoundingClientRect().right - [...cells].at(-1).getBoundingClientRect().left)""",
    )
    assert len(hidden) == 2 and max(hidden) <= 0  # of the last column, by the first
    for width in (390, 800, 1100):
        page.set_viewport_size({"width": width, "height": 720})
        page.wait_for_function("() => means.layout.width === means.clientWidth")
        for section in ("tallies", "utilisation"):
            page.dispatch_event(f"nav a[href='#{section}']", "click")
            header, heading = (page.locator(each).bounding_box() for each in ("header", f"#{section} h2"))
            assert max(0, header["y"] + header["height"]) <= heading["y"] + 1 < 100


def test_sorting_goes_back_to_the_first_row(show):
    tally = [Row(f"f{n}", 1, 0, n, n, n) for n in range(1, 100)]
    page = show(render(Report("title", [Section("device", None, [], {}, None, tally)])))
    page.eval_on_selector(".scroll", "each => { each.scrollTop = 700; }")
    page.dispatch_event("th:has-text('Time') button", "click")
    assert (page.eval_on_selector(".scroll", "each => each.scrollTop"), page.inner_text("td")) == (0, "f1")


def test_the_keyboard_reaches_the_values_of_every_plot(job_page, visit):
    page = visit(job_page)
    # One plot of each kind but the 4 of telemetry, and the histograms of 2 commands and 6 calls.
    assert page.locator(".plot").count() == page.locator("summary").count() == 6 + 4 + 2 + 6
    page.focus("#measure input")
    page.keyboard.press("Tab")
    for _ in range(10):  # past the plot's buttons
        if page.evaluate("document.activeElement.matches('summary')"):
            break
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert rows(page, "#matrix + details")[1:] == [
        [f"{n}", f"{(n + 1) % 4}", f"{n + 1}0kB", "10"] for n in range(4)
    ]
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert [row[0] for row in rows(page, "#matrix + details")[1:]] == ["3", "2", "1", "0"]

    def values(place):
        page.press(f"{place} + details summary", "Enter")
        return rows(page, f"{place} + details")

    assert [row[1:] for row in values("#message-sizes")[1:]] == [
        ["10", "10kB"],
        ["10", "20kB"],
        ["20", "70kB"],
    ]
    assert values("#flame-graph .tall")[3] == ["solve", "3ms", "75.00%", "2", "main"]
    assert values("#rates")[1] == ["pageable to device", "10kB", "20", "10MB/s", "10MB/s", "10MB/s"]
    assert {(row[0], row[2]) for row in values("#metric-0")[1:]} == {
        ("node0 nvidia0", "200W"),
        ("node1 nvidia0", "300W"),
    }
    means, lanes = values("#means"), values("#lanes")
    assert lanes[0][1:5] == DEVICES
    for time, shares in ((0.05, ["100%", "0%"]), (0.2, ["0%", "100%"])):
        [at] = (at for at, row in enumerate(means) if at and span(row[0])[0] <= time < span(row[0])[1])
        assert (means[at][1:], lanes[at][4:6]) == (shares, shares)


def span(text):
    return [float(each) for each in re.match(r"(\S+)s to (\S+)s", text).groups()]


def hovered(page, place, share):
    box = area(page.locator(place))
    page.evaluate(
        "([place, xpx]) => { const plot = document.querySelector(place); plot.layout.hoverdistance = -1;"
        "Plotly.react(plot, plot.data, plot.layout); Plotly.Fx.hover(plot, {xpx, ypx: 18}); }",
        [place, share * box["width"]],
    )
    page.wait_for_selector(f"{place} .hovertext")
    return texts(page, f"{place} .hoverlayer text .line")


def test_hovers_have_few_digits(job, show):
    page = show(render(job[1], ["utilisation", "bandwidth", "telemetry"]))
    for place in ("#means", "#lanes", "#rates", "#metric-1", "#metric-2"):
        lines = hovered(page, place, 0.21)
        assert lines and max(len(each) for each in re.findall(r"[\d.]+", " ".join(lines))) <= 5, lines
        assert not page.locator(f"{place} .axistext").count()
    assert lines[-1] == "1.235GB"


def test_the_ends_of_a_short_range_differ(job, show):
    report = gather(discover([job[0]]), Filters(time_range=(3_612_000_000, 3_612_002_000)))
    page = show(render(report, ["utilisation"]))
    assert page.inner_text("#filters") == "This page covers only what starts from 3.612s to 3.612002s."
    page.click("#means + details summary")
    spans = [span(row[0]) for row in rows(page, "#means + details")[1:]]
    assert len(spans) > 100 and all(3.6119 < begin < end < 3.6121 for begin, end in spans)
    ticks = texts(page, "#means .xtick")
    assert len(set(ticks)) == len(ticks) > 2


def test_a_lone_sample_and_an_empty_section_have_no_bins_of_a_nanosecond(job, show):
    report = gather(discover([job[0]]), Filters(time_range=(3_595_000_000, 3_605_000_000)))
    page = show(render(report, ["telemetry"]))
    assert re.fullmatch(r"3\.\d{4}s to 3\.\d{4}s", hovered(page, "#metric-0", 0.5)[1])
    empty = render(Report("title", curves=curves.merged([])), ["utilisation"])
    assert "Nothing was timed" in empty and "1ns" not in empty


def test_both_themes_are_readable_and_a_change_is_followed(job_page, visit):
    page = visit(job_page)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        page.wait_for_function(ARE_DARK, arg=scheme == "dark")
        assert page.evaluate(FAINT) == []


def test_a_part_has_only_its_sections_and_plotly_only_if_it_draws(job):
    for section in SECTIONS:
        source = render(job[1], [section])
        assert re.findall(r'<section id="([\w-]+)"', source) == [section] * (section != "sites")
        assert (len(source) > 10**6) == (section not in ("findings", "tallies", "sites", "run"))
        assert "<nav" not in source
    assert "nothing for: Utilisation" in render(replace(job[1], curves=None), ["utilisation"])
    with pytest.raises(ValueError, match="no section 'timeline'"):
        render(job[1], ["timeline"])


def test_the_page_works_in_an_iframe(job, show):
    sources = (
        render(job[1], ["bandwidth"]),
        render(replace(job[1], curves=None, call_tree=None, communication=None)),
    )
    page = show("".join(f'<iframe width="900" srcdoc="{html.escape(each)}"></iframe>' for each in sources))
    part, whole = page.main_frame.child_frames
    assert part.locator("#rates .point").count() == 2
    whole.click("nav a[href='#run']")
    assert (whole.url, whole.evaluate("scrollY > 500")) == ("about:srcdoc", True)
