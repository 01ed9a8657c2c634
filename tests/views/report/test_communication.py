import html
import re
from itertools import pairwise

import polars as pl
import pytest

from thapi_py.analysis.mpi.results import Blame, Communication, Matrix, RankBlame
from thapi_py.analysis.report import Report
from thapi_py.analysis.tally.sections import Row, Section
from thapi_py.views.report.page import render

MARKUP = "</script><!--<b>a</b>&lt;{{1}}"
WHITE, ORANGE = [255, 255, 255], [240, 140, 30]
# The colour that is drawn in the middle of each cell, on a white page.
COLOURS = """async (count) => {
  const canvas = new OffscreenCanvas(count * 9, count * 9).getContext("2d");
  canvas.fillStyle = "white";
  canvas.fillRect(0, 0, count * 9, count * 9);
  for (const layer of document.querySelectorAll("#matrix .hm image")) {
    const image = Object.assign(new Image(), { src: layer.href.baseVal });
    await image.decode();
    canvas.drawImage(image, 0, 0, count * 9, count * 9);
  }
  const middles = Array.from({ length: count }, (_, at) => at * 9 + 4);
  return middles.map((y) => middles.map((x) => [...canvas.getImageData(x, y, 1, 1).data.slice(0, 3)]));
}"""


def matrix(ranks, block, cells, sizes):
    return Matrix(
        ranks,
        block,
        pl.DataFrame(cells, ["source", "destination", "messages", "bytes"], orient="row"),
        pl.DataFrame(sizes, ["size_class", "messages", "bytes"], orient="row"),
    )


def source_of(matrix=None, blame=None):
    return render(Report("title", communication=Communication(matrix, blame or Blame())))


@pytest.fixture
def show(visit, tmp_path_factory):
    file = tmp_path_factory.getbasetemp() / "communication.html"  # at one address, Plotly is compiled once

    def show_(matrix):
        file.write_text(source_of(matrix), encoding="utf-8")
        return visit(file)

    return show_


def rows_of(source, place):
    """Returns the text of the cells of the first table in an element."""
    table = source.split(f'id="{place}"')[1].split("</table>")[0]
    return [re.findall(r"<(?:td|button)[^>]*>([^<]*)", row) for row in table.split("<tr>")[1:]]


def spans(text):
    return text.replace("-", "\N{EN DASH}").split()


def texts(page, selector):
    return [each.strip() for each in page.locator(selector).all_text_contents()]


def labels(page, selector, side):
    """Returns the text and the box of each label, from the left or from the top."""
    read = "all => all.map(e => ({text: e.textContent.trim(), ...e.getBoundingClientRect().toJSON()}))"
    return sorted(page.eval_on_selector_all(f"{selector} text", read), key=lambda box: box[side])


def ticks(page, selector, side):
    return [each["text"] for each in labels(page, selector, side)]


def hover(page, sender, receiver):
    page.evaluate("([yval, xval]) => Plotly.Fx.hover('matrix', {xval, yval})", [sender, receiver])
    return " ".join(texts(page, "#matrix .hovertext .line"))


def test_a_few_ranks_are_drawn_without_the_raw_trace(show):
    cells = [(0, 1, 500, 0), (1, 2, 1, 1024), (2, 0, 20, 100_000)]
    sizes = [(0, 500, 0), (11, 1, 1024), (13, 20, 100_000)]
    page = show(matrix(3, 1, cells, sizes))
    assert ticks(page, "#matrix .xtick", "left") == ticks(page, "#matrix .ytick", "top") == ["0", "1", "2"]
    assert texts(page, "#matrix .colorbar text") == ["1kB", "10kB", "100kB"]
    colours = page.evaluate(COLOURS, 3)
    assert [colours[0], colours[1][:2], colours[2][1:]] == [[WHITE, ORANGE, WHITE], [WHITE] * 2, [WHITE] * 2]
    assert sum(colours[2][0]) < sum(colours[1][2]) < sum(WHITE) - 150
    assert page.is_visible("#only-empty")
    assert hover(page, 0, 1) == "From rank 0 to rank 1 0B in 500 messages"

    page.get_by_label("Messages", exact=True).dispatch_event("click")
    assert texts(page, "#matrix .colorbar text") == ["1", "10", "100", "1k"]
    colours = page.evaluate(COLOURS, 3)
    assert sum(colours[0][1]) < sum(colours[2][0]) < sum(colours[1][2]) < sum(WHITE) - 150
    assert not page.is_visible("#only-empty")

    assert ticks(page, "#message-sizes .ytick", "top") == spans("0B 1-2KiB 2-4KiB 4-8KiB")
    assert texts(page, "#message-sizes .bartext") == ["500", "1", "20", "0B", "1.02kB", "100kB"]
    assert page.locator("#blame").count() == 0


def test_ten_thousand_ranks_fit_a_narrow_screen(show):
    firsts = range(0, 10_000, 128)
    cells = [(first, first, 127, 10**9) for first in firsts] + [(9984, 0, 1, 2 * 10**9), (0, 128, 1, 8)]
    page = show(matrix(10_000, 128, cells, [(4, 1, 8)]))
    assert hover(page, 78, 0).split() == spans("From ranks 9984-9999 to ranks 0-127 2GB in 1 message")
    assert texts(page, "#heaviest td")[:8] == spans("9984-9999 0-127 2.00GB 1 0-127 0-127 1.00GB 127")
    assert texts(page, "#heaviest tfoot td") == ["Total", "", "81.00GB", "10,035"]

    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.querySelector('#matrix svg').clientWidth < 390")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert ticks(page, "#matrix .ytick", "top")[:1] == spans("0-127")
    for part, begin, end in (
        (".xtick", "left", "right"),
        (".ytick", "top", "bottom"),
        (".colorbar", "left", "right"),
    ):
        boxes = labels(page, f"#matrix {part}", begin)
        assert len(boxes) >= 3
        assert all(first[end] <= second[begin] for first, second in pairwise(boxes))
        assert all(box["left"] >= 0 and box["right"] <= 390 for box in boxes)


def test_the_blame_keeps_its_order_and_its_total_covers_all_ranks():
    ranks = [RankBlame(7, 1000, 2000, 4000, 0), RankBlame(3, 9000, 0, 0, 8000)]
    ranks += [RankBlame(rank, 0, 0, 0, 1) for rank in range(8, 10_000)]
    source = source_of(blame=Blame(ranks))
    rows = rows_of(source, "blame")
    assert rows[:3] == [
        ["Rank", "Made others wait", "Waited itself", "As late sender", "As late receiver", "In collectives"],
        ["7", "7.00us", "0ns", "1.00us", "2.00us", "4.00us"],
        ["3", "9.00us", "8.00us", "9.00us", "0ns", "0ns"],
    ]
    assert rows[101:] == [["Total", "16.00us", "17.99us", "10.00us", "2.00us", "4.00us"]]
    assert "Left out: 9,894 of 9,994 ranks" in source
    assert [each for each in ("<th aria-sort", "estimate", "mean error", "Plotly") if each in source] == []


def test_the_blame_says_how_sure_it_is():
    source = source_of(blame=Blame([RankBlame(0, 1, 1, 1, 1)], True, 2500, [MARKUP]))
    estimate, error, note = re.findall(r'<p class="note">([^<]*)</p>', source)
    assert "estimated from a sample" in estimate
    assert "mean error of 2.50us" in error
    assert html.unescape(note) == MARKUP


def test_parts_without_data_are_left_out():
    assert "MPI communication" not in source_of()
    assert "MPI communication" not in source_of(matrix(4, 1, [], []))
    source = source_of(blame=Blame(notes=["Rank 2 has no trace."]))
    assert "Rank 2 has no trace." in source
    assert [each for each in ("<table", 'id="matrix"', 'id="message-sizes"') if each in source] == []


@pytest.mark.parametrize("site", [None, "a.c:3"])
def test_received_rows_have_no_share_and_count_in_no_total(site):
    def row(name, total, direction=None, errors=0):
        name = f"{name} at {site}" if site else name
        return Row(name, 1 + errors, errors, total, total, total, site=site, direction=direction)

    rows = [
        row("MPI_Send", 3000, "sent"),
        row("MPI_Bcast", 1000),
        row("MPI_Recv", 2000, "received", errors=1),
    ]
    source = render(
        Report("title", [Section("traffic", 1, ["mpi"], {}, None, rows, sent=3000, received=2000)])
    )
    assert [[*each[:3], each[-1]] for each in rows_of(source, "tallies")] == [
        ["Name", "Bytes", "Share", "Errors"],
        ["MPI_Send", "3.00kB", "75.00%", "0"],
        ["MPI_Recv", "2.00kB", "received", "1"],
        ["MPI_Bcast", "1.00kB", "25.00%", "0"],
        ["Total", "4.00kB", "100.00%", "0"],
    ]
    assert "3.00kB sent, 2.00kB received. The total counts a message once" in source
