"""The manual's links resolve, and the paths that docs and sources name exist."""

import functools
import re
from collections import Counter

from support import REPOSITORY

TREES = ("docs", "thapi_py", "tracepoints", "fixtures", "scripts", "tests")
SOURCE_SUFFIXES = {"", ".md", ".py", ".pyi", ".c", ".h", ".S", ".inc", ".j2", ".toml", ".txt", ".cu", ".js"}

FILES = [
    file
    for file in sorted(
        [*REPOSITORY.iterdir(), *(f for tree in TREES for f in (REPOSITORY / tree).rglob("*"))]
    )
    if file.is_file() and file.suffix in SOURCE_SUFFIXES and not file.name.startswith(".")
]
PAGES = [file for file in FILES if file.suffix == ".md"]
# Not where it continues another path, as in another project's tree.
PATH = re.compile(rf"(?<![\w./-])(?:\.\./)*((?:{'|'.join(TREES)})/[\w.*/-]*)")
COMMENT_OR_PAGE = re.compile(r'"{3}.*?"{3}|/\*\s.*?\*/|(?:#|//) [^\n]*|(?<!/)docs/[\w/-]+\.md', re.DOTALL)


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


@functools.cache
def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings)
    return {f"{slug}-{i}" if i else slug for slug, count in counts.items() for i in range(count)}


def links(page):
    """Yields the file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if not re.match(r"\w+:", target):
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


def test_links_resolve():
    found = [(page, file, anchor) for page in PAGES for file, anchor in links(page)]
    assert any(anchor for _, _, anchor in found)
    broken = [
        f"{page.relative_to(REPOSITORY)}: {file.name}#{anchor}"
        for page, file, anchor in found
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken, "\n".join(broken)


def test_the_readme_lists_every_page():
    manual = set((REPOSITORY / "docs").rglob("*.md"))
    assert manual
    assert manual - {file for file, _ in links(REPOSITORY / "README.md")} == set()


def named_paths(file):
    """In code, only comments count, and pages of the manual: other strings may be another tree's paths."""
    text = file.read_text(errors="replace")
    if file.suffix != ".md":
        text = "\n".join(COMMENT_OR_PAGE.findall(text))
    return {path.rstrip("./") for path in PATH.findall(text)}


def exists(path):
    """A folder named in capitals, as in tracepoints/API/model.json, stands for any."""
    return any(REPOSITORY.glob(re.sub(r"/[A-Z]+/", "/*/", path)))


def test_named_paths_exist():
    named = sorted((str(file.relative_to(REPOSITORY)), path) for file in FILES for path in named_paths(file))
    assert ("thapi_py/store/summary.py", "docs/internals/trace-format.md") in named
    assert ("tracepoints/runtime/rings.c", "thapi_py/store/ring_files.py") in named
    missing = [f"{file}: {path}" for file, path in named if not exists(path)]
    assert not missing, "\n".join(missing)
