"""Reads what a program of fixtures/stacks/ says of its own lines, in comments such as ``write: 7``."""

import re

from support import FIXTURES


def _comments(name):
    path = FIXTURES / "stacks" / name
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if found := re.search(r"\S +(?:/\*|!|#) (\w+)(?:: (\d+))?(?: \*/)?$", line):
            yield found[1], f"{path}:{number}", found[2] and int(found[2])


def lines(name):
    """Each named line as a site."""
    return {label: site for label, site, _ in _comments(name)}


def calls(name):
    """The number of calls that each site makes."""
    return {site: count for _, site, count in _comments(name) if count}


def by_site(rows):
    return dict(rows["site"].value_counts().rows())


def frames(trace, rows):
    """The frames of the first row's stack, the innermost first."""
    return trace.stacks.filter(stack=rows["stack"][0]).sort("depth")
