"""The names of table files."""

from pathlib import Path

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def split_sheet(path: str) -> tuple[Path, str | None]:
    """book.xlsx#name stands for one sheet of a workbook."""
    file, _, sheet = path.rpartition("#")
    return (Path(file), sheet) if file.lower().endswith(WORKBOOKS) else (Path(path), None)
