"""The summary file's layout is fixed, whatever becomes of the schemas in memory."""

import tarfile
from dataclasses import fields

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import FIXTURES

from thapi_py import ThapiError
from thapi_py.store import summary
from thapi_py.store.folders import SUMMARY_NAME
from thapi_py.tables import schemas
from thapi_py.tables.totals import HostSummary, TotalKind

pytestmark = pytest.mark.quick


@pytest.fixture
def released(tmp_path):
    """A summary that the first release wrote."""
    with tarfile.open(FIXTURES / "format1" / "traces.tar.xz") as archive:
        (tmp_path / "released").write_bytes(archive.extractfile(f"summary/node/{SUMMARY_NAME}").read())
    return tmp_path / "released"


def filled(schema, **columns):
    """No null, and no two numbers alike."""
    row = {name: name if dtype == pl.String else i + 1 for i, (name, dtype) in enumerate(schema.items())}
    return pl.DataFrame(row | columns).cast(schema)


def test_a_new_column_leaves_old_summaries_readable(released, monkeypatch):
    before, _ = summary.read([released])
    assert before.totals.height and before.telemetry.height
    for name in ("TOTALS", "TELEMETRY"):
        monkeypatch.setattr(summary, name, pl.Schema({"added": pl.String()} | getattr(schemas, name)))
    after, _ = summary.read([released])
    for old, new in ((before.totals, after.totals), (before.telemetry, after.telemetry)):
        assert_frame_equal(new, old.select(pl.lit(None, pl.String).alias("added"), pl.all()))


def test_every_field_is_stored_in_the_first_releases_layout(released, tmp_path):
    """A column that is added in memory fails here, until the file has a place for it."""
    written = HostSummary(
        filled(schemas.TOTALS, table=[kind.value for kind in TotalKind]),
        filled(schemas.DIAGNOSTICS, name="lost_events"),
        ["a label", "another"],
        3,
        filled(schemas.TELEMETRY),
        filled(schemas.TIMERS),
        has_self_times=True,
        time_in_calls=5,
        ranks_with_calls=2,
    )
    summary.write(written, tmp_path)
    assert pl.read_parquet_schema(tmp_path / SUMMARY_NAME) == pl.read_parquet_schema(released)
    found, is_current = summary.read([tmp_path / SUMMARY_NAME])
    assert is_current
    for field in fields(HostSummary):
        old, new = getattr(written, field.name), getattr(found, field.name)
        assert new.equals(old) if isinstance(old, pl.DataFrame) else new == old, field.name


def test_a_diagnostic_of_a_later_release(tmp_path):
    summary.write(HostSummary(diagnostics=filled(schemas.DIAGNOSTICS, name="lost_marbles")), tmp_path)
    with pytest.raises(ThapiError, match="'lost_marbles' of a later release; upgrade"):
        summary.read([tmp_path / SUMMARY_NAME])
