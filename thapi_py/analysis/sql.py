"""Runs Polars SQL on the tables, with errors that a user can act on."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping

import polars as pl

from thapi_py.analysis import sql_arithmetic
from thapi_py.base.errors import ThapiError
from thapi_py.base.suggest import closest
from thapi_py.tables.schemas import SCHEMAS

FAULTS = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    OSError,
    NotImplementedError,
    RecursionError,
)
# To share a sum that a query repeats, Polars would put it beside each row, and so hold the table.
OPTIMISATIONS = pl.QueryOptFlags(comm_subexpr_elim=False)


def named(query: str) -> list[str]:
    """Returns the tables whose names appear in the query."""
    return [table for table in SCHEMAS if re.search(rf"\b{table}\b", query, re.IGNORECASE)]


def check(query: str) -> None:
    """Raises for the errors in a query that can be found before a trace is read."""
    if not query.strip("; \t\r\n"):
        raise ThapiError('the query is empty; write one, as in "SELECT name, duration FROM device"')
    try:
        query.encode()
        planned(query, {}).collect_schema()
    except UnicodeEncodeError:
        raise ThapiError("the query is not UTF-8; write it in that encoding") from None
    except FAULTS as error:
        raise _explained(error, query) from None


def exact(query: str) -> str:
    """Returns the query with arithmetic that does not wrap."""
    with explaining(query):
        return sql_arithmetic.exact(query, _is_valid)


@contextlib.contextmanager
def explaining(query: str) -> Iterator[None]:
    try:
        yield
    except FAULTS as error:
        raise _explained(error, query) from None


def run(query: str, tables: Mapping[str, pl.DataFrame | pl.LazyFrame]) -> pl.DataFrame:
    """Runs what ``exact`` returned."""
    with explaining(query):
        rows = planned(query, tables).collect(optimizations=OPTIMISATIONS)
    if not rows.width:
        raise ThapiError("the query gives no column; select at least one")
    return rows


def _is_valid(query: str) -> bool:
    """Returns whether Polars takes the query, which it runs on empty tables."""
    try:
        planned(query, {}).collect()
    except FAULTS as error:
        return sql_arithmetic.is_overflow(error)
    return True


def planned(query: str, tables: Mapping[str, pl.DataFrame | pl.LazyFrame]) -> pl.LazyFrame:
    frames = {**{name: schema.to_frame() for name, schema in SCHEMAS.items()}, **tables}
    return pl.SQLContext({name: rows.lazy() for name, rows in frames.items()}).execute(query, eager=False)


def _explained(error: BaseException, query: str) -> ThapiError:
    if sql_arithmetic.is_overflow(error):
        return ThapiError(
            "the query's arithmetic overflows 128 bits; cast a factor, as in start::DOUBLE * start"
        )
    cause = str(error).strip().partition("\n")[0].partition("; valid columns")[0].rstrip(".")
    cure = "see Polars' SQL reference"
    if re.search("relation .* not found", cause):
        cure = f"the tables are {', '.join(SCHEMAS)}"
    elif isinstance(error, pl.exceptions.ColumnNotFoundError) or "no column named" in cause:
        columns = list(dict.fromkeys(name for table in named(query) for name in SCHEMAS[table]))
        wanted = re.search(r"""["']([^"']*)["']""", cause)
        close = closest(wanted[1].lower(), columns) if wanted else None
        if wanted and close and close != wanted[1]:
            cure = f"did you mean {close}?"
        elif columns:
            cure = f"texts go in single quotes, and the columns are {', '.join(columns)}"
    return ThapiError(f"bad query: {cause}; {cure}")
