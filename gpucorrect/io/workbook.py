"""An Excel workbook as the text table that its user sees."""

import csv
import datetime
import io
import re
import warnings
from pathlib import Path
from typing import Any

from gpucorrect.errors import InputError
from gpucorrect.io.text import BLANK, TextTable, find_layout
from gpucorrect.progress import logger

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
OTHER_WORKBOOK_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")


def read_workbook(path: Path) -> TextTable:
    """The first visible worksheet with more than one column, or else the first. Lines are numbered as its rows."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles and validation rules, which are not read
        sheets = [s for s in openpyxl.load_workbook(path, data_only=True).worksheets if s.sheet_state == "visible"]
    if not (filled := [sheet for sheet in sheets if sheet.max_row > 1]):
        raise InputError(f"{path} has no rows of data.")
    sheet = next((sheet for sheet in filled if sheet.max_column > sheet.min_column), filled[0])
    if len(filled) > 1:
        logger.warning("%s has %d worksheets, and only %r is read.", path, len(filled), sheet.title)
    rows = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:  # a value that spans rows belongs to each
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    lines = ((number, _joined(row)) for number, row in enumerate(rows, start=1))
    return find_layout(path, (line for line in lines if not BLANK.fullmatch(line[1])), (",",), fewest_columns=1)


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format):  # 7 that is shown as 007
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value)


def _joined(fields: list[str]) -> str:
    csv.writer(line := io.StringIO()).writerow(fields)
    return line.getvalue()
