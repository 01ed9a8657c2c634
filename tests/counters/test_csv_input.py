import pytest

from thapi_py.base.errors import ThapiError
from thapi_py.counters.csv_input import text_of


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_short_file_in_each_encoding(tmp_path, encoding):
    text = "Kernel Name;Unit\ngröße<float>;µs\n"
    (path := tmp_path / "a.csv").write_text(text, encoding, newline="\r\n")
    assert text_of(path) == text


def test_a_file_that_is_not_text(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(bytes(range(255)))
    with pytest.raises(ThapiError, match="is not text"):
        text_of(path)
