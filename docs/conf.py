"""The manual as a site: `sphinx-build -W -c docs . site`, from the repository's root."""

import re
import shutil
from pathlib import Path
from typing import Any

from gpucorrect import __version__

project, release, html_title = "gpucorrect", __version__, "gpucorrect"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
# The pages keep their places, so the same links work here and in the repository.
root_doc, include_patterns = "README", ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
myst_enable_extensions, myst_fence_as_directive, myst_heading_anchors = ["dollarmath"], ["math"], 4
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_preserve_defaults, autodoc_typehints, default_role = True, "none", "code"
napoleon_custom_sections = ["Returns"]  # free text, not a list of types
html_theme, html_show_copyright = "furo", False


def add_navigation(_: Any, page: str, source: list[str]) -> None:
    """From the README's table of pages. A page that it lacks then fails the build."""
    if page == root_doc:
        pages = re.findall(r"(?m)^\| \[(.+?)\]\((.+?)\)", source[0])
        source[0] += "\n".join(["\n```{toctree}\n:hidden:", *(f"{title} <{path}>" for title, path in pages), "```"])


def add_front_page(app: Any, error: Exception | None) -> None:
    if error is None:
        shutil.copyfile(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app: Any) -> None:
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_front_page)
