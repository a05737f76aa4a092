"""The most tokens that a provider makes of an image, a document, a sound or a film."""

import base64
import io
import logging
import math
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from topoloom.nodes.base import digest

logger = logging.getLogger("topoloom")

# For what cannot be measured, such as a link. It covers the dearest image that we know of.
UNMEASURED_TOKENS = 50_000
# A page is sent as a picture as well as text. Claude, the dearest, makes about 1,600 of one.
PAGE_TOKENS = 2_500
# Gemini's rates, which are the highest.
AUDIO_TOKENS_A_SECOND = 32
VIDEO_TOKENS_A_SECOND = 320

_KINDS = {"image", "image_url", "audio", "input_audio", "video", "file", "document"}


class Images(NamedTuple):
    """An image is `per_patch` tokens for each square of `patch` pixels, within these bounds."""

    least: int
    patch: int
    per_patch: float
    most: int

    def tokens(self, width: int, height: int) -> int:
        patches = math.ceil(width / self.patch) * math.ceil(height / self.patch)
        return min(max(math.ceil(patches * self.per_patch), self.least), self.most)


# It counts 33 times the tokens of its larger sibling, so that an image costs as much or more.
_GPT_4O_MINI_IMAGES = Images(least=48_169, patch=32, per_patch=1, most=48_169)


def images_of(model: str | None, providers: Images) -> Images:
    return _GPT_4O_MINI_IMAGES if "gpt-4o-mini" in (model or "") else providers


def is_media(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") in _KINDS


def is_audio(block: Mapping[str, Any]) -> bool:
    return block["type"] in ("audio", "input_audio")


def media_tokens(block: Mapping[str, Any], images: Images) -> int:
    """At least the tokens of one media block, in LangChain's form or in OpenAI's."""
    return _tokens(*_content(block), images)


# Each round of a tool loop sends the same files again, and a long PDF takes seconds to read.
@cached(LRUCache(1_024), key=digest, lock=threading.Lock())
def _tokens(mime_type: str, encoded: str, images: Images) -> int:
    try:
        return _measure(mime_type, base64.b64decode(encoded), images)
    except Exception as error:  # a damaged file can make these readers raise almost anything
        logger.debug("A file of type %r cannot be measured: %r", mime_type, error)
        return UNMEASURED_TOKENS + len(encoded) // 100


def _content(block: Mapping[str, Any]) -> tuple[str, str]:
    """The MIME type and the base64 text. Both are empty for a link."""
    match block:
        case {"mime_type": str(mime_type), "base64": str(encoded)}:
            return mime_type, encoded
        case {"input_audio": {"format": str(kind), "data": str(encoded)}}:
            return f"audio/{kind}", encoded
        case {"source": {"media_type": str(mime_type), "type": "base64", "data": str(encoded)}}:
            return mime_type, encoded
        case {"image_url": {"url": str(url)} | str(url)} | {"file": {"file_data": str(url)}}:
            mime_type, is_data, encoded = url.removeprefix("data:").partition(";base64,")
            return (mime_type, encoded) if is_data else ("", "")
    return "", ""


def _measure(mime_type: str, data: bytes, images: Images) -> int:
    family, file = mime_type.partition("/")[0], io.BytesIO(data)
    if family == "image":
        from PIL import Image

        return images.tokens(*Image.open(file).size)
    if family in ("audio", "video"):
        from tinytag import TinyTag

        if not (seconds := TinyTag.get(file_obj=file, tags=False).duration):
            raise ValueError("it states no length")
        rate = AUDIO_TOKENS_A_SECOND if family == "audio" else VIDEO_TOKENS_A_SECOND
        return math.ceil(seconds + 1) * rate
    if mime_type == "application/pdf":
        from pypdf import PdfReader

        texts = (page.extract_text().encode(errors="replace") for page in PdfReader(file).pages)
        return sum(max(PAGE_TOKENS, images.least) + len(text) for text in texts)
    if family == "text" or mime_type == "application/json":
        return len(data)
    raise ValueError("its type is not known")
