import polars as pl

from thapi_py.tables import texts


def test_replacing_leaves_the_other_texts_and_nulls():
    names = pl.Series("name", ["a", None, "b", "c", "a"])
    found = texts.replaced(names, {"a": "b", "b": "x", "c": "c", "absent": "y"})
    assert (found.name, found.to_list()) == ("name", ["b", None, "x", "c", "b"])
    assert texts.replaced(names.clear(), {"a": "b"}).is_empty()


def test_a_null_condition_chooses_the_second():
    first, second = pl.Series(["a", "b", "c"]), pl.Series(["x", "y", "z"])
    assert texts.chosen(pl.Series([True, False, None]), first, second).to_list() == ["a", "y", "z"]


def test_groups_keep_their_texts_and_tell_null_from_empty():
    long = "k" * 9000
    rows = pl.DataFrame(
        {"name": [long, long + "2", long, None, "", long], "pid": [1, 1, 1, 1, 1, 2], "n": range(1, 7)}
    )
    found = texts.grouped(rows, ["name", "pid"], pl.sum("n"))
    assert found.schema == rows.schema
    assert set(found.rows()) == {(long, 1, 4), (long + "2", 1, 2), (None, 1, 4), ("", 1, 5), (long, 2, 6)}
