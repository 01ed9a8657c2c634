"""Turns a matplotlib figure into SVG, PNG or a page."""

from __future__ import annotations

import html
import io
import warnings
from collections.abc import Callable

import matplotlib.style
from matplotlib.figure import Figure

from thapi_py.views.figure_file import FigureFile

# Names stay text that can be searched, and a $ in one starts no formula.
_STYLE = {"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": "thapi"}


def save(file: FigureFile, draw: Callable[[], Figure], title: str, text: str) -> None:
    """A page also has the ``title``, and the ``text`` below the picture."""
    output = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw()
        if file.suffix == ".png":
            figure.savefig(
                output, format="png", dpi=150, bbox_inches="tight", metadata={"Software": file.signature}
            )
        else:
            metadata = {"Creator": file.signature, "Date": None}
            figure.savefig(output, format="svg", bbox_inches="tight", metadata=metadata)
    if file.suffix != ".html":
        file.save(output.getvalue())
        return
    picture = output.getvalue().decode()
    page = (
        f'<!DOCTYPE html>\n<!-- {file.signature} -->\n<html lang="en">\n<meta charset="utf-8">\n'
        f"<title>{title}</title>\n"
        "<style>body{margin:2em} svg{max-width:100%;height:auto} pre{overflow-x:auto}</style>\n"
        f"{picture[picture.index('<svg') :]}<pre>{html.escape(text)}</pre>\n</html>\n"
    )
    file.save(page.encode())
