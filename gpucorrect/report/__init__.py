"""One self-contained page that shows whether a correction worked."""

from gpucorrect.report.mapping import write_mapping_report
from gpucorrect.report.page import write_report

__all__ = ["write_mapping_report", "write_report"]
