"""Reading and writing files: bounded, atomic, and with errors that name the file."""

import os
import uuid
from pathlib import Path

from topoloom.errors import InputError

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 512 * 2**20


def read_bytes(path: PathLike, *, limit: int = MAX_FILE_BYTES) -> bytes:
    """The whole of a file that holds at most `limit` bytes."""
    try:
        if Path(path).stat().st_size > limit:
            raise InputError(f"{path} is larger than {limit // 2**20} MiB. Use a smaller file.")
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_text(path: PathLike, *, limit: int = MAX_FILE_BYTES) -> str:
    """A UTF-8 file's text, without its byte-order mark and with plain newlines."""
    try:
        text = read_bytes(path, limit=limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_writable(path: PathLike) -> None:
    """Refuse a place for a result before the work, and not after it."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    write_atomically(Path(path).with_name(f".{Path(path).name}.probe"), "").unlink()


def write_atomically(path: PathLike, content: str | bytes) -> Path:
    """Write a file so that a reader sees the old content or the new, never a part."""
    target = Path(path)
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
    return target
