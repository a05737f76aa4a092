"""Reading a document that is attached to the run."""

from pathlib import PurePath

from langchain_core.tools import BaseTool

from topoloom.loops import in_thread
from topoloom.workers.tools.base import MAX_REPLY_CHARS, as_tool, excerpt, find_attachment
from topoloom.workers.tools.extraction import TYPES_BY_SUFFIX, extract_text


def read_document(*, max_chars: int = MAX_REPLY_CHARS) -> BaseTool:
    """The `read_document` tool, which replies with `max_chars` at a time."""

    async def read_document(name: str = "", start: int = 0) -> str:
        """Read an attached PDF, Word, Excel, HTML or text file.

        Args:
            name: The attachment's name. Leave it out if there is only one document.
            start: The character to start from, to read on in a long document.
        """
        file = find_attachment(name, "file")
        mime_type = TYPES_BY_SUFFIX.get(PurePath(file.name).suffix.lower(), file.mime_type)
        return excerpt(await in_thread(extract_text, file.data, mime_type), start, max_chars)

    return as_tool(read_document, ["file"])
