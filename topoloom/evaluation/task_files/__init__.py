"""The rows of a task file, with their line numbers, whichever way the file was saved."""

import gzip
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from topoloom.errors import InputError
from topoloom.evaluation.task_files.columns import Columns, Row
from topoloom.evaluation.task_files.fields import fields_of, first_number
from topoloom.evaluation.task_files.json_rows import object_rows
from topoloom.evaluation.task_files.tables import (
    MAX_LINES_ABOVE_HEADER,
    delimited_rows,
    parquet_rows,
    sheet_rows,
)
from topoloom.files import MAX_FILE_BYTES, PathLike

__all__ = ["Columns", "fields_of", "first_number", "read_rows"]

_AS_THEY_ARE = Columns()


def read_rows(path: PathLike, columns: Columns = _AS_THEY_ARE) -> Iterator[Row]:
    """Each row that is not empty, with its keys in lower case and under our names."""
    try:
        for line, row in _rows(path, columns):
            yield line, columns.renamed(row, f"{path}, line {line}")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as UTF-8; a spreadsheet calls that 'CSV UTF-8'. "
            "A Parquet or Excel file must be named .parquet or .xlsx."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file. Compress it again.") from error
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or error}. Check the path."
        ) from error


def _rows(path: PathLike, columns: Columns) -> Iterator[Row]:
    kind = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    if kind in (".parquet", ".pq"):
        return parquet_rows(path)
    if kind in (".xlsx", ".xlsm"):
        return sheet_rows(path, columns)
    lines = _lines(path)
    head = list(islice(lines, MAX_LINES_ABOVE_HEADER + 1))
    first = next((line.strip() for line in head if line.strip()), "")
    if kind in (".json", ".jsonl", ".ndjson") or (
        kind not in (".csv", ".tsv") and first.startswith(("{", "["))
    ):
        return object_rows(path, head, lines, columns)
    return delimited_rows(path, head, lines, columns) if first else iter(())


def _lines(path: PathLike) -> Iterator[str]:
    opener = gzip.open if Path(path).suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_FILE_BYTES), ""), 1):
            if len(line) == MAX_FILE_BYTES:
                raise InputError(f"{path}, line {number}: the line is too long. Split it.")
            yield line
