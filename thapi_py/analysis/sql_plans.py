"""Finds out, before a trace is read, what a query needs of it, and whether its rows may come in any order."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import polars as pl
from polars.io.plugins import register_io_source

from thapi_py.analysis import sql
from thapi_py.analysis.sql_stream import ARRIVAL, schema_of
from thapi_py.analysis.sql_syntax import Token, tokens
from thapi_py.ingest.whole_tables import ORDER, Part
from thapi_py.tables.schemas import FILTERED, SCHEMAS

_KEY = "thapi_order_"
_MARK = "the order of thapi's table"
_RESULT = "thapi_result"
# With these, the order of the result follows the table's in a way that no ORDER BY restores.
_NOT_STREAMED = re.compile("JOIN|VALUES|UNNEST|QUALIFY|UNION|INTERSECT|ROLLUP|CUBE|GROUPING|COLUMNS")
_LIMITS = ("LIMIT", "OFFSET", "FETCH", ";")
_OPERATORS = ("+", "-", "*", "/", "//", "%", "<", ">", "=")
_ROW_BY_ROW = re.compile("ABS|AND|CAST|COALESCE|LEFT|LOWER|ROUND|SUBSTR|UPPER")
_TOTALS = ("SUM", "MIN", "MAX", "AVG", "COUNT")
_NUMBERS: dict[object, str] = {
    pl.Int32: "INTEGER",
    pl.Int64: "BIGINT",
    pl.Int128: "HUGEINT",
    pl.UInt32: "UINTEGER",
    pl.UInt64: "UBIGINT",
    pl.Float64: "DOUBLE",
}


def parts(query: str) -> dict[str, Part]:
    """Returns the columns and rows that the query reads of each table. It runs the query on empty ones."""
    scans: list[tuple[str, list[str] | None, pl.Expr | None]] = []

    def scan(
        table: str, columns: list[str] | None, predicate: pl.Expr | None, *_: object
    ) -> Iterator[pl.DataFrame]:
        scans.append((table, columns, predicate))
        yield SCHEMAS[table].to_frame().select(columns or pl.all())

    whole = dict.fromkeys(sql.named(query), Part())
    sources = {
        name: register_io_source(functools.partial(scan, name), schema=SCHEMAS[name], explain_name=_MARK)
        for name in whole
    }
    try:
        plan = sql.planned(query, sources)
        plan.collect()
        if plan.explain().count(_MARK) != len(scans):  # as when a join with no rows spares its other side
            return whole
    except sql.FAULTS:
        return whole
    found: dict[str, Part] = {}
    for table, columns, predicate in scans:
        before = found.get(table, Part([])).columns
        both = None if columns is None or before is None else [*before, *columns]
        found[table] = Part(both, predicate if len(scans) == 1 else None)  # a join's may depend on its rows
    return found


class Streamed(NamedTuple):
    """A query whose only use of a table is one SELECT that needs no order of rows, and keeps few of them."""

    table: str
    select: str
    outer: str | None  # the rest of the query, if that SELECT is inside it

    def run(self, rows: pl.LazyFrame) -> pl.DataFrame:
        result = sql.run(self.select, {self.table: self.keyed(rows)})
        result = result.drop(pl.selectors.starts_with(_KEY))
        return sql.run(self.outer, {_RESULT: result}) if self.outer else result

    def keyed(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Adds the keys of the table's order, under names that no alias of the query hides."""
        keys = {f"{_KEY}{at}": name for at, name in enumerate([*ORDER[self.table], ARRIVAL])}
        return rows.with_columns(**keys).drop(ARRIVAL)


def streamed(query: str) -> Streamed | None:
    """Returns how to stream an aggregate or a top-N query, or None for any other."""
    every = tokens(query)
    names = [each.word.strip('"`').lower() for each in every]
    uses = [at for at in range(1, len(every)) if names[at] in SCHEMAS and every[at - 1].word == "FROM"]
    if len(uses) != 1 or (table := names[uses[0]]) not in FILTERED:
        return None
    own = _enclosed(every, uses[0])
    before, after = query[: own[0].start], query[own[-1].end :]
    select = query[own[0].start : own[-1].end]
    try:
        grouped = _distinct_as_groups(select, table) if own[1].word == "DISTINCT" else select
        if not _is_plain(tokens(grouped)) or not (ordered := _with_ties_broken(grouped, table)):
            return None
        plan = Streamed(table, ordered, f"{before}SELECT * FROM {_RESULT}{after}" if own[0].depth else None)
        return plan if _holds(plan, sql.planned(select, {}).collect_schema(), query) else None
    except sql.FAULTS:
        return None


def operands(query: str) -> list[tuple[slice, Streamed]]:
    """Returns the subqueries that give one number, last first, if the query streams once those are known."""
    every, found, rest = tokens(query), [], query
    try:
        for at in reversed(range(2, len(every))):
            if (
                every[at].word != "SELECT"
                or every[at - 1].word != "("
                or every[at - 2].word not in _OPERATORS
            ):
                continue
            span = slice(every[at].start, _enclosed(every, at)[-1].end)
            if not (plan := streamed(query[span])) or plan.outer:
                return []
            empty = sql.planned(query[span], {}).collect()
            if empty.shape != (1, 1) or empty.dtypes[0] not in _NUMBERS or "HAVING" in _clauses(query[span]):
                return []
            if every[at - 2].word == "/" and not _divides_aggregates(query, every, at - 1):
                return []
            found.append((span, plan))
            rest = with_number(rest, span, pl.Series([1], dtype=empty.dtypes[0]))
        # A subquery under a WITH may mean something else by a table's name.
        if not found or any(each.word == "WITH" for each in every) or not streamed(rest):
            return []
        before, after = (sql.planned(each, {}).collect_schema() for each in (query, rest))
        return found if before == after else []
    except sql.FAULTS:
        return []


def with_number(query: str, span: slice, number: pl.Series) -> str:
    text = "NULL" if (value := number.item()) is None else f"'{value!r}'"
    text = f"CAST({text} AS {_NUMBERS[number.dtype]})"
    # Polars would multiply by a constant divisor's reciprocal, which changes the last digit.
    if tokens(query[: span.start])[-2].word == "/":
        text += " + 0 * COUNT(*)"
    return query[: span.start] + text + query[span.stop :]


def _divides_aggregates(query: str, every: list[Token], at: int) -> bool:
    """Returns whether a token is in the outermost SELECT's list, and is computed once for each group."""
    clauses, depth = _clauses(query), every[at].depth
    if every[at].start > clauses.get("FROM", 0):
        return False
    for before, each in reversed(list(pairwise(every[: at + 1]))):
        if each.depth < depth:  # it opens a parenthesis around the token
            depth = each.depth
            if before.word.isidentifier() and not (
                before.word == "SELECT" or _ROW_BY_ROW.fullmatch(before.word)
            ):
                return False
    return "GROUP" in clauses or sql.planned(query, {}).collect().height > 0


def _distinct_as_groups(select: str, table: str) -> str:
    """Writes a SELECT DISTINCT of columns or of arithmetic on them as a GROUP BY, or returns it as it is."""
    every, clauses = tokens(select), _clauses(select)
    cut, columns = clauses.get("ORDER", clauses["LIMIT"]), sql.planned(select, {}).collect_schema()
    items = [each for each in every[2:] if each.start < clauses["FROM"]]
    called = [one.word.strip('"`') for one, other in pairwise(items) if other.word == "("]
    order = {each.word.strip('"`').lower() for each in every if cut <= each.start < clauses["LIMIT"]}
    # Under GROUP BY, Polars sorts by a table's column even where an alias has its name.
    words = [",", *(each.word.strip('"`').lower() for each in items), ","]
    bare = {
        word for left, word, right in zip(words, words[1:], words[2:], strict=False) if left == right == ","
    }
    if (
        clauses.keys() & {"GROUP", "HAVING"}
        or any(name.isidentifier() and not _ROW_BY_ROW.fullmatch(name) for name in called)
        or not any(each.word.strip('"`').lower() in SCHEMAS[table] for each in items)
        or sum(each.word == "," and not each.depth for each in items) + 1 != len(columns)
        or order & {"(", *SCHEMAS[table].keys() - bare}
    ):
        return select
    keys = ", ".join(str(at + 1) for at in range(len(columns)))
    return f"SELECT {select[every[1].end : cut]} GROUP BY {keys} {select[cut:]}"


def _is_total_of_groups(own: list[Token], over: int) -> bool:
    """Returns whether an OVER is like that in ``SUM(SUM(x)) OVER ()``, which sees only the groups."""
    words = [each.word for each in own]
    if words[over - 1 : over + 3] != [")", "OVER", "(", ")"] or "GROUP" not in words:
        return False
    opening = max(at for at in range(over - 1) if own[at].depth == own[over].depth)
    return words[opening - 1] in _TOTALS


def _enclosed(every: list[Token], at: int) -> list[Token]:
    """Returns the tokens within the innermost parentheses around one."""
    outside = [place for place, each in enumerate(every) if each.depth < every[at].depth]
    first = max((each + 1 for each in outside if each < at), default=0)
    return every[first : min((each for each in outside if each > at), default=len(every))]


def _is_plain(own: list[Token]) -> bool:
    words = [each.word for each in own]
    inner = [at for at, each in enumerate(own) if each.depth > own[0].depth]
    return (
        words[0] == "SELECT"
        and words.count("SELECT") == 1
        and words[1] != "DISTINCT"
        and not any(map(_NOT_STREAMED.fullmatch, words))
        and all(_is_total_of_groups(own, at) for at, word in enumerate(words) if word == "OVER")
        and not any(words[at] == "ORDER" for at in inner)
        # A wildcard among a function's arguments would take in the keys.
        and not any(words[at] == "*" and words[at + 1] in ",)" and words[at - 2] != "COUNT" for at in inner)
    )


def _clauses(select: str) -> dict[str, int]:
    """Returns where the clauses begin that come after WHERE. "LIMIT" is where the ORDER BY ends."""
    top = [each for each in tokens(select) if not each.depth]
    found, last = {}, 0
    for at, each in enumerate(top):
        if each.word in ("FROM", "WHERE", "HAVING"):
            found[each.word], last = each.start, at
        elif each.word == "BY":
            found[top[at - 1].word], last = top[at - 1].start, at
    return found | {
        "LIMIT": next((each.start for each in top[last + 2 :] if each.word in _LIMITS), len(select))
    }


def _with_ties_broken(select: str, table: str) -> str | None:
    """Has rows that tie follow the table's order, and groups that of their first rows.

    Returns None for a SELECT that neither aggregates nor has a limit.
    """
    clauses, keys = _clauses(select), [f"{_KEY}{at}" for at in range(len(ORDER[table]) + 1)]
    head, limit = select[: clauses["LIMIT"]], select[clauses["LIMIT"] :]
    if "GROUP" in clauses:
        keys = [f"MIN({key})" for key, name in zip(keys, ORDER[table], strict=False) if name != "raw_name"]
    elif "HAVING" in clauses or sql.planned(head, {}).collect().height:  # it aggregates to one row
        return f"{head[: clauses.get('ORDER')]} {limit}"  # to sort that, Polars would hold the table
    elif not re.search("LIMIT|FETCH", limit, re.IGNORECASE):
        return None
    if "ORDER" in clauses and tokens(head[clauses["ORDER"] :])[2].word == "ALL":  # which leaves no ties
        return select
    order = ", ".join(f"{key} NULLS {'LAST' if table == 'device' else 'FIRST'}" for key in keys)
    return f"{head} {',' if 'ORDER' in clauses else 'ORDER BY'} {order} {limit}"


def _holds(plan: Streamed, schema: pl.Schema, query: str) -> bool:
    """Returns whether Polars takes the plan, reads only its table and that once, and observes no order."""
    tables = {name: _unread(SCHEMAS[name]) for name in sql.named(query)}
    if plan.outer and _MARK in sql.planned(plan.outer, tables | {_RESULT: schema.to_frame()}).explain():
        return False
    rows = plan.keyed(_unread(schema_of(plan.table)))
    planned = sql.planned(plan.select, tables | {plan.table: rows}).drop(pl.selectors.starts_with(_KEY))
    if planned.collect_schema() != schema or planned.explain().count(_MARK) != 1:
        return False
    if _MARK not in sql.planned(query, tables).explain():  # a WITH has taken the table's name
        return False
    # The optimiser drops a sort whose order nothing observes. Under a HAVING, it sees that only for groups.
    select, clauses = plan.select, _clauses(plan.select)
    if "HAVING" in clauses and "GROUP" not in clauses:
        select = f"{select[: clauses['HAVING']]} GROUP BY {_KEY}0 {select[clauses['HAVING'] :]}"
    rows = rows.sort(pl.col(f"{_KEY}0").cast(pl.String) + _MARK, maintain_order=True)
    return sql.planned(select, {plan.table: rows}).explain(optimizations=sql.OPTIMISATIONS).count(_MARK) == 1


def _unread(schema: pl.Schema) -> pl.LazyFrame:
    """Polars would simplify a plan for a table that it knows to be empty."""
    return register_io_source(lambda *_: iter(()), schema=schema, explain_name=_MARK)
