"""One self-contained page that shows whether a correction worked."""

from gpucorrect.report.page import write_report

__all__ = ["write_report"]
