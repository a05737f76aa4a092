"""Rows from tables: CSV and its kin, Excel workbooks, and Parquet."""

import csv
import datetime
import difflib
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple

from topoloom.errors import InputError, needs_extra, suggest
from topoloom.evaluation.task_files.columns import (
    MAX_ROW_CHARACTERS,
    Columns,
    Numeral,
    Row,
    as_key,
    keyed,
)
from topoloom.files import PathLike

MAX_LINES_ABOVE_HEADER = 50
# A workbook is compressed, and its shared texts are read whole.
MAX_WORKBOOK_BYTES = 2**30

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_RULE = re.compile(r"[-:`\s]*")  # an empty row, or the lines that Markdown draws in a table


class _Header(NamedTuple):
    """A table's keys, how many lines come before its rows, and which way to split them it took."""

    keys: list[str]
    lines: int
    reading: int


def delimited_rows(
    path: PathLike, head: list[str], rest: Iterable[str], columns: Columns
) -> Iterator[Row]:
    """The rows of a CSV or TSV file, whose first lines are `head`."""
    # This limit is global to the process, and its default is too small for a long context.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    if columns.are_positions:
        widths = [min(len(row) for row in _split(head[:-1] or head, d) if row) for d in _DELIMITERS]
        header = _Header([], 0, widths.index(max(widths)))
    else:
        readings = [[_split([line[:100_000]], d)[0] for d in _DELIMITERS] for line in head]
        header = _find_header(readings, columns) or _refuse(path, readings, columns)
    # In a table of one column, a comma is part of the question.
    delimiter = _NO_DELIMITER if len(header.keys) == 1 else _DELIMITERS[header.reading]
    reader = csv.reader(
        chain(head[header.lines :], rest), delimiter=delimiter, skipinitialspace=True, strict=True
    )

    def cells() -> Iterator[tuple[int, list[str]]]:
        while True:
            line = header.lines + reader.line_num + 1
            try:
                row = next(reader, None)
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {line}: cannot read this row ({error}). Put a cell that holds "
                    'quotes inside "...", and double each quote within it.'
                ) from None
            if row is None:
                return
            if header.keys and any(cell.strip() for cell in row[len(header.keys) :]):
                raise InputError(
                    f"{path}, line {line}: {len(row)} cells, but the header has "
                    f'{len(header.keys)}. Put a cell that holds {delimiter!r} inside "...".'
                )
            yield line, row

    return _under(path, header, cells())


def sheet_rows(path: PathLike, columns: Columns) -> Iterator[Row]:
    """The rows of the one sheet that has a header of tasks, or of the one that `columns` names."""
    with needs_extra("tables", "Reading a workbook"):
        import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(f"{path} unpacks to over 1 GiB. Save it as CSV.")
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            sheets = {as_key(sheet.title): sheet for sheet in book.worksheets}
            header, sheet = _find_sheet(path, sheets, columns)
            rows = islice(enumerate(_cells(sheet), 1), header.lines, None)
            yield from _under(path, header, rows)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(
            f"{path} is not a whole Excel workbook. Save it again as .xlsx."
        ) from error


def parquet_rows(path: PathLike) -> Iterator[Row]:
    """A Parquet file's rows, a batch at a time. They are counted from 1."""
    with needs_extra("tables", "Reading Parquet"):
        import pyarrow.parquet

    try:
        with Path(path).open("rb") as file:
            table, lines = pyarrow.parquet.ParquetFile(file), count(1)
            keys = keyed(str(path), table.schema_arrow.names)
            for batch in table.iter_batches(batch_size=256):
                for row, line in zip(batch.to_pylist(), lines, strict=False):
                    values = [_as_typed(value) for value in row.values()]
                    if any(value not in (None, "") for value in values):
                        yield line, dict(zip(keys, values, strict=True))
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a whole Parquet file. Get it again.") from error


def _split(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    return [*csv.reader(lines, delimiter=delimiter, skipinitialspace=True)] or [[]]


def _under(path: PathLike, header: _Header, rows: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    keys = keyed(f"{path}, line {header.lines}", header.keys)
    for line, cells in rows:
        # Files that were joined end to end repeat their header.
        if not _RULE.fullmatch("".join(cells)) and [as_key(cell) for cell in cells] != keys:
            names = keys or [str(at + 1) for at in range(len(cells))]
            yield line, dict(zip(names, chain(cells, [""] * len(names)), strict=False))


def _find_header(lines: Sequence[Sequence[list[str]]], columns: Columns) -> _Header | None:
    """The line that names the question's column, given each line's possible cells."""
    found = None
    for number, readings in enumerate(lines, 1):
        headers = [_Header([*map(as_key, cells)], number, at) for at, cells in enumerate(readings)]
        if headers := [header for header in headers if columns.question in header.keys]:
            header = max(headers, key=lambda header: len(header.keys))
            # A title can say "Question" too. The header below it then names more of our columns.
            if found is None or columns.known(header.keys) > columns.known(found.keys):
                found = header
                continue
        if found and "".join(readings[0]).strip(f"{_DELIMITERS} \n"):
            break
    return found


def _refuse(path: PathLike, lines: Sequence[Sequence[list[str]]], columns: Columns) -> _Header:
    """Say why no header was found."""
    seen = {
        as_key(cell)[:80]: number
        for number, readings in reversed([*enumerate(lines, 1)])
        for cell in chain(*readings)
    }
    if close := difflib.get_close_matches(columns.question, seen, n=1, cutoff=0.8):
        raise InputError(
            f"{path}, line {seen[close[0]]}: unknown column {close[0]!r}. "
            f"Did you mean {columns.question!r}?"
        )
    widest = max(chain(*lines[:5]), key=len, default=[])
    raise InputError(
        f"{path} has no header with a column named {columns.question!r} in its first "
        f"{MAX_LINES_ABOVE_HEADER} lines, which begin: {', '.join(widest):.200}. Say which it is, "
        "by name or by number, as in --columns question=input or --columns question=1,answer=2."
    )


def _find_sheet(path: PathLike, sheets: dict[str, Any], columns: Columns) -> tuple[_Header, Any]:
    if columns.rows and columns.rows not in sheets:
        raise InputError(f"{path} has no sheet {columns.rows!r}. {suggest(columns.rows, sheets)}")
    heads = {
        name: [[cells] for cells in islice(_cells(sheet), MAX_LINES_ABOVE_HEADER + 1)]
        for name, sheet in sheets.items()
        if columns.rows in (None, name)
    }
    found = {
        name: header
        for name, head in heads.items()
        if head
        and (header := _Header([], 0, 0) if columns.are_positions else _find_header(head, columns))
    }
    if len(found) > 1:
        raise InputError(
            f"{path} has tasks on several sheets: {', '.join(found):.200}. "
            f"Choose one, as in --columns rows={next(iter(found))}."
        )
    for name, header in found.items():
        return header, sheets[name]
    return _refuse(path, next(iter(heads.values()), []), columns), None


def _cells(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs state a wrong size, and rows would be lost
    for row in sheet.iter_rows():
        yield [_shown(cell) for cell in row]


def _shown(cell: Any) -> str:
    """A cell as text. A spreadsheet keeps 25% as 0.25."""
    if type(cell.value) in (int, float) and cell.number_format.endswith("%"):
        return f"{_as_typed(100.0 * cell.value)}%"
    value = _as_typed(cell.value)
    return str(value).lower() if isinstance(value, bool) else value or ""


def _as_typed(value: Any) -> Any:
    """A stored value in the form that our JSON parser gives."""
    match value:
        case None | bool() | str():
            return value
        case int():
            return Numeral(value)
        case float():
            return None if value != value else Numeral(f"{value:.15g}")
        case dict():
            return {key: _as_typed(member) for key, member in value.items()}
        case list() | tuple():
            return [_as_typed(member) for member in value]
        case bytes():  # an image or the like, which no field of a task can hold
            return None
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
    return str(value)
