"""Escapes and shortens names for the terminal. They come from the traced program, and may hold anything."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

_ELLIPSIS = "[...]"


def printable(text: str) -> str:
    """Escapes control characters, so that no name can move the cursor or start a line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else _escape(each) for each in text)


def _escape(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # a byte of a path that is not UTF-8
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def shortened(name: str, limit: int) -> str:
    """Returns ``name`` cut to ``limit`` bytes by leaving out its middle. A negative limit means no limit."""
    data = name.encode()
    if limit < 0 or len(data) <= limit:
        return name
    if limit <= len(_ELLIPSIS):
        return _ELLIPSIS[:limit]
    kept = limit - len(_ELLIPSIS)
    head, tail = data[: kept // 2], data[kept // 2 - kept :]
    return head.decode(errors="ignore") + _ELLIPSIS + tail.decode(errors="ignore")


def short_sites(sites: Iterable[str]) -> dict[str, str]:
    """Returns each ``file:line`` with only as many of its folders as tell its file from the others'."""
    files = {site: site.rpartition(":")[0] if re.search(r":\d+$", site) else "" for site in sites}
    endings = {file: [file[each.end() :] for each in re.finditer("/", file)][::-1] for file in files.values()}
    users = Counter(each for file, own in endings.items() for each in {file, *own})
    shortest = {file: next((each for each in own if users[each] == 1), file) for file, own in endings.items()}
    return {site: shortest[file] + site[len(file) :] for site, file in files.items()}
