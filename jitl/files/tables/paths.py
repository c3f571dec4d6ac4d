"""The names of table files."""

import re
from pathlib import Path

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def split_sheet(path: str) -> tuple[Path, str | None]:
    """book.xlsx#name stands for one sheet of a workbook."""
    match = re.fullmatch(rf"(.*(?:{'|'.join(map(re.escape, WORKBOOKS))}))#(.*)", path, re.IGNORECASE)
    return (Path(match[1]), match[2]) if match else (Path(path), None)
