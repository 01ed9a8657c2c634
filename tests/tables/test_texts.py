import polars as pl
import pyarrow as pa

from thapi_py.tables import texts


def test_replacing_leaves_the_other_texts_and_nulls():
    names = pl.Series("name", ["a", None, "b", "c", "a"])
    found = texts.replaced(names, {"a": "b", "b": "x", "c": "c", "absent": "y"})
    assert (found.name, found.to_list()) == ("name", ["b", None, "x", "c", "b"])
    assert texts.replaced(names.clear(), {"a": "b"}).is_empty()


def test_a_text_is_made_once_for_equal_rows():
    rows = pl.DataFrame({"name": ["b", "a", "b", None, "b", None], "table": ["1", "1", "1", "1", "2", "1"]})
    heights = []

    def joined(distinct):
        heights.append(distinct.height)
        return distinct["name"] + distinct["table"]

    assert texts.once_each(rows, ["name", "table"], joined).to_list() == ["b1", "a1", "b1", None, "b2", None]
    assert heights == [4]


def test_equal_texts_become_one_object():
    given = ["zebra", None, "ant", "zebra", ""]
    found = texts.shared(pl.Series(given))
    assert found == given
    assert found[0] is found[3]


def test_groups_keep_their_texts_and_tell_null_from_empty():
    long = "k" * 9000
    rows = pl.DataFrame(
        {"name": [long, long + "2", long, None, "", long], "pid": [1, 1, 1, 1, 1, 2], "n": range(1, 7)}
    )
    found = texts.grouped(rows, ["name", "pid"], pl.sum("n"))
    assert found.schema == rows.schema
    assert set(found.rows()) == {(long, 1, 4), (long + "2", 1, 2), (None, 1, 4), ("", 1, 5), (long, 2, 6)}


def test_rows_still_share_a_long_name():
    names = pl.Series("name", ["k" * 9000, "copy"]).gather([0, 1] * 500)
    rows = pl.concat([names.to_frame()] * 2, rechunk=False).with_row_index("tid")
    for found in (
        texts.replaced(rows["name"], {"copy": "c" * 9000}),
        texts.once_each(rows, ["name"], lambda distinct: distinct["name"] + "!"),
        texts.grouped(rows, ["tid", "name"], pl.len())["name"],
    ):
        assert found.len() == 2000
        assert pa.chunked_array(found).get_total_buffer_size() < 500_000  # the copies would be 9 MB
