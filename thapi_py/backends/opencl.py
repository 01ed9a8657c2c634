"""Imports OpenCL calls, and makes device rows from their profiling events."""

from __future__ import annotations

import functools

import polars as pl

from thapi_py.backends.base import Importer, Records
from thapi_py.backends.needs import OpenCLNeeds
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic

_DEVICE_NOT_AVAILABLE = -2
_SUCCESSES = (0, _DEVICE_NOT_AVAILABLE)


class ProfiledCommands(Importer):
    """The part of the OpenCL importer that our traces and upstream's have in common."""

    result_field = OpenCLNeeds.result_field
    successes = _SUCCESSES

    def _named(self, commands: pl.LazyFrame) -> pl.LazyFrame:
        """Returns the commands with the columns ``is_kernel`` and ``kernel_name`` added."""
        raise NotImplementedError

    def _rows(self, commands: pl.DataFrame) -> Batch:
        queued, began, ended = pl.col("queued"), pl.col("began"), pl.col("ended")
        failed = (pl.col("outcome") < 0).fill_null(False)
        timed = ~failed & (pl.col("start_status") == 0) & (pl.col("end_status") == 0) & (ended >= began)
        # A device's clock has its own origin, so start = the enqueue's host time + the delay on the device.
        delay = pl.when((queued != 0) & (began >= queued)).then(began - queued).otherwise(0)
        function = self.context.function_name()
        rows = self._named(commands.lazy()).with_columns(
            raw_name=pl.coalesce("kernel_name", function, pl.lit("(unknown)")),
            kind=pl.when("is_kernel").then(pl.lit("kernel")).otherwise(self._kind),
            start=pl.when(timed).then(pl.coalesce("call_start", "time") + delay),
            duration=pl.when(timed).then(ended - began),
            error=failed,
            geometry=pl.concat_str(_braces("global"), _braces("local").fill_null("{auto}"), separator=", "),
        )
        return Batch(device=[rows])

    @functools.cached_property
    def _kind(self) -> pl.Expr:
        name = pl.col("name")
        kinds = self.context.functions.to_frame("name").select(
            pl.when(name.str.contains("Kernel|Task"))
            .then(pl.lit("kernel"))
            .when(name.str.contains("Read|Write|Copy|Memcpy"))
            .then(pl.lit("copy"))
            .when(name.str.contains("Fill|Memset"))
            .then(pl.lit("fill"))
            .when(name.str.contains("Barrier|Marker|WaitForEvents"))
            .then(pl.lit("barrier"))
            .otherwise(pl.lit("other"))
        )
        return pl.lit(kinds.to_series()).gather(pl.col("function"))


def _braces(column: str) -> pl.Expr:
    sizes = pl.concat_str([f"{column}{i}" for i in range(3)], separator=",", ignore_nulls=True)
    return pl.when(pl.col(f"{column}0").is_not_null()).then("{" + sizes + "}")


class OpenCL(OpenCLNeeds, ProfiledCommands):
    def feed(self, records: Records) -> Batch:
        self.context.count(Diagnostic.UNMATCHED_RECORDS, records[self.RESULTS].height)
        return self._rows(records[self.COMMANDS]) if records[self.COMMANDS].height else Batch()

    def _named(self, commands: pl.LazyFrame) -> pl.LazyFrame:
        return commands.with_columns(
            is_kernel=pl.col("name_id") != 0, kernel_name=self.context.name_of_id(), command="command_id"
        )
