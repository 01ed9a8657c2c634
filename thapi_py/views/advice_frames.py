"""Advice as Polars frames, with the columns that ``thapi advise --json`` has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import polars as pl

from thapi_py.analysis.advice.findings import Advice


def findings(advice: Advice) -> pl.DataFrame:
    columns = {
        **dict.fromkeys(["rule", "title", "where"], pl.String),
        **dict.fromkeys(["at_stake", "span", "processes"], pl.Int64),
        **dict.fromkeys(["evidence", "advice"], pl.String),
        "sites": pl.List(pl.String),
    }
    share = pl.when(pl.col("span") > 0).then(pl.col("at_stake") / pl.col("span"))
    return _frame(advice.findings, columns).insert_column(4, share.alias("share"))


def device_use(advice: Advice) -> pl.DataFrame:
    gap = {
        **dict.fromkeys(["start", "duration"], pl.Int64),
        "behind": pl.String,
        "covered": pl.Int64,
        "is_sampled": pl.Boolean,
        "site": pl.String,
        "in_calls": pl.Int64,
    }
    columns = {
        "host": pl.String,
        "device": pl.UInt64,
        "name": pl.String,
        **dict.fromkeys(["busy", "idle", "copying", "computing", "overlap", "untimed"], pl.Int64),
        "gaps": pl.List(pl.Struct(gap)),
    }
    return _frame(advice.devices, columns)


def bandwidths(advice: Advice) -> pl.DataFrame:
    columns = {"direction": pl.String, "copies": pl.Int64, "bytes": pl.Int128, "time": pl.Int64}
    return _frame(advice.bandwidths, columns)


def _frame(records: Sequence[Any], columns: Mapping[str, Any]) -> pl.DataFrame:
    return pl.DataFrame([asdict(each) for each in records], pl.Schema(columns))
