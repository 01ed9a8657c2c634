"""The boxes of the flame graph: the largest nodes of the call tree, and one for each caller's rest."""

from __future__ import annotations

import heapq
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from thapi_py.analysis.call_tree import DEEPEST, CallTree, Node
from thapi_py.views.report import text

_MOST_NODES = 1000
_MOST_BYTES = 400_000  # of their names in the page, where a < takes six


def graph(tree: CallTree) -> dict[str, Any]:
    """A box has its name, its time, the place of its caller's box, which is earlier, and ``isRest``."""
    kept = _largest(tree.root)
    boxes: list[dict[str, Any]] = []

    def add(name: str, node: Node, caller: int | None) -> None:
        place, rest = len(boxes), []
        boxes.append({"name": text.name(name), "time": node.time, "caller": caller})
        for called, callee in _by_time(node):
            if id(callee) in kept:
                add(called, callee, place)
            else:
                rest.append(callee.time)
        if rest:
            boxes.append(
                {"name": f"({len(rest):,} more)", "time": sum(rest), "caller": place, "isRest": True}
            )

    add("All samples", tree.root, None)
    notes = []
    if any("isRest" in each for each in boxes):
        notes.append(f"Only the {len(kept):,} largest boxes are drawn. A grey box merges a caller's others.")
    if tree.is_shortened:
        notes.append(f"A stack of more than {DEEPEST} frames is drawn without its middle.")
    return {"boxes": boxes, "note": " ".join(notes)}


def _by_time(node: Node) -> list[tuple[str, Node]]:
    return sorted(node.callees.items(), key=lambda each: (-each[1].time, each[0]))


def _largest(root: Node) -> set[int]:
    """Returns the nodes' ids. No callee is larger than its caller, so these form a tree."""
    kept, offered, size = set[int](), 0, 0
    waiting = [(0, offered, "", root)]
    while waiting and len(kept) < _MOST_NODES and size < _MOST_BYTES:
        *_, name, node = heapq.heappop(waiting)
        kept.add(id(node))
        size += len(htmlsafe_json_dumps(text.name(name)))
        for called, callee in _by_time(node):
            offered += 1
            heapq.heappush(waiting, (-callee.time, offered, called, callee))
    return kept
