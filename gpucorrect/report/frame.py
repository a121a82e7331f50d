"""What every report's page shares: its frame, escaping, embedded figures, and a write that is all or nothing."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import matplotlib.style
from matplotlib.figure import Figure

from gpucorrect._version import __version__
from gpucorrect.io.atomic import REPORT, atomic_path
from gpucorrect.report.words import Finding, counted, score_text, some


def write_html(
    template: str, path: str | Path, *, title: str | None, findings: Sequence[Finding], **values: Any
) -> None:
    """`template` is a file of this folder that extends frame.html. Every value is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__.rpartition(".")[0], ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(score=score_text, counted=counted, some=some)
    page = templates.get_template(template).render(title=title, findings=findings, version=__version__, **values)
    with atomic_path(path, REPORT) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


@contextmanager
def _browser_text() -> Iterator[None]:
    """The browser draws the figures' text, in any script, and the user's matplotlib settings play no part."""
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "gpucorrect", "font.sans-serif": ["DejaVu Sans"]}
    with matplotlib.style.context("default"), mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def image(draw: Callable[..., None], *arguments: Any) -> str:
    """The figure as the address of an image."""
    with _browser_text(), io.BytesIO() as file:
        draw(figure := Figure(layout="constrained"), *arguments)
        figure.savefig(file, format="svg", dpi=150, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
