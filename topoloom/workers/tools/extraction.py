"""The text of a web page or a document."""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator

from topoloom.errors import TopoloomError, needs_extra
from topoloom.workers.tools.base import ToolError

MAX_TEXT_CHARS = 10_000_000
MAX_UNZIPPED_BYTES = 256 * 2**20
# Finding a page's main text takes quadratic time. A page with more tags gives all of its text.
MAX_TAGS_FOR_MAIN_TEXT = 60_000

_OFFICE = "application/vnd.openxmlformats-officedocument"
TYPES_BY_SUFFIX = {
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
}
"""Types that Python's own table lacks on some systems."""


def extract_text(data: bytes, mime_type: str, charset: str | None = None) -> str:
    """The text of HTML, PDF, Word or Excel content. Anything else must be plain text."""
    try:
        with needs_extra("tools", "Reading pages and documents"):
            if mime_type in ("text/html", "application/xhtml+xml"):
                text = _html(data.decode(charset, "replace") if charset else data)
            elif mime_type in _READERS:
                text = _joined(_READERS[mime_type](data))
            else:
                text = _plain(data, charset)
    except TopoloomError:
        raise
    except Exception as error:  # A damaged file can make these parsers raise almost anything.
        raise ToolError(f"It is damaged, locked, or not really {mime_type}: {error}") from error
    if not text.strip():
        raise ToolError("It holds no text. It may be a scan, or a page that scripts fill in.")
    return text.replace("\r\n", "\n")


def _plain(data: bytes, charset: str | None) -> str:
    try:
        text = data.decode(charset or "utf-8")
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise ToolError("It is not UTF-8 text, HTML, PDF, .docx or .xlsx. Save it as one of those.")
    return text.removeprefix("\ufeff")


def _html(page: str | bytes) -> str:
    import trafilatura

    if (page.count("<") if isinstance(page, str) else page.count(b"<")) > MAX_TAGS_FOR_MAIN_TEXT:
        return trafilatura.html2txt(page)
    main = trafilatura.extract(page, output_format="markdown", include_links=True)
    return main or trafilatura.html2txt(page)


def _pdf(data: bytes) -> Iterator[str]:
    import pypdf

    for number, page in enumerate(pypdf.PdfReader(io.BytesIO(data)).pages, 1):
        if text := page.extract_text().strip():
            yield f"[Page {number}]\n{text}"


def _word(data: bytes) -> Iterator[str]:
    import docx
    from docx.table import Table

    for part in docx.Document(_archive(data)).iter_inner_content():
        if isinstance(part, Table):
            yield from ("\t".join(cell.text for cell in row.cells) for row in part.rows)
        else:
            yield part.text


def _excel(data: bytes) -> Iterator[str]:
    import openpyxl

    for sheet in openpyxl.load_workbook(_archive(data), read_only=True, data_only=True):
        yield f"[Sheet {sheet.title}]"
        # A sheet's stated size is often wrong, and may claim billions of empty cells.
        sheet.reset_dimensions()
        for row in sheet.iter_rows(values_only=True):
            yield "\t".join("" if value is None else str(value) for value in row)


def _archive(data: bytes) -> io.BytesIO:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED_BYTES:
            raise ToolError(f"It unpacks to more than {MAX_UNZIPPED_BYTES:,} bytes. Split it.")
    return io.BytesIO(data)


def _joined(lines: Iterable[str]) -> str:
    text = io.StringIO()
    for line in lines:
        text.write(f"{line}\n")
        if text.tell() > MAX_TEXT_CHARS:
            raise ToolError(f"It holds more than {MAX_TEXT_CHARS:,} characters. Split it.")
    return text.getvalue().rstrip()


_READERS: dict[str, Callable[[bytes], Iterator[str]]] = {
    "application/pdf": _pdf,
    TYPES_BY_SUFFIX[".docx"]: _word,
    TYPES_BY_SUFFIX[".xlsx"]: _excel,
}
