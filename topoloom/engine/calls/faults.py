"""Telling a passing fault from a lasting one, and describing one without its secrets."""

import os
import re

from langchain_core.exceptions import ContextOverflowError, ModelError
from pydantic import SecretStr

from topoloom.errors import CallError
from topoloom.nodes import as_json
from topoloom.workers import Worker
from topoloom.workers.providers import errors

MAX_RETRY_AFTER = 300.0
MAX_ERROR_LENGTH = 1_000

_OUT_OF_CREDIT = re.compile(r"insufficient.quota|billing.hard.limit|credit.balance|out of credit")
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_LOOKS_LIKE_A_KEY = re.compile(
    r"\b(?:sk-[\w*-]{8,}|Bearer [\w.~+/=-]{8,})|(?<=:)[^\s:/@]{1,200}@|(?<=[?&]key=)[\w-]+"
)


class BrokenStream(Exception):
    """A reply had begun when its cause was raised, so the provider did work, whatever it says."""

    def __init__(self, text: str) -> None:
        self.text = text


def classify(worker: Worker, error: Exception) -> CallError:
    """Any exception from a worker, as an error that says whether to try again."""
    if isinstance(error, CallError):
        return error
    who = f"Worker {worker.name!r}"
    if isinstance(error, BrokenStream):
        why = f"{who}'s stream broke off early. {describe(error.__cause__ or error, worker)}"
        return CallError(why, retryable=True, fault="unfinished")
    said, status = describe(error, worker), errors.http_status(error)
    codes = " ".join(str(getattr(cause, "code", "")) for cause in errors.causes(error))
    if status == 402 or (status and _OUT_OF_CREDIT.search(f"{codes} {said}".lower())):
        return CallError(f"{who} is out of credit or quota. Top up the account. ({said})")
    if status in (401, 403):
        remedy = "Check its API key"
        if worker.base_url and not worker.api_key_env:
            remedy += ". A server other than the provider's gets only the one in api_key_env="
        return CallError(f"{who} failed authentication. {remedy}. ({said})")
    if isinstance(error, ContextOverflowError) or "context_length_exceeded" in codes:
        return CallError(f"{who} was sent more than fits its context. Send less. ({said})")
    if "content_filter" in codes or "content filter being triggered" in said:  # Azure's ways
        remedy = "Reword it, or give the worker a fallback"
        return CallError(f"{who} refused the request. {remedy}. ({said})", fault="refused")
    if isinstance(error, TimeoutError) and worker.timeout:
        return CallError(
            f"{who} timed out; its limit is {worker.timeout:g} s. Raise its timeout=.",
            retryable=True,
        )
    wait = errors.retry_after(error)
    if wait is not None and wait > MAX_RETRY_AFTER:
        return CallError(f"{who} was told to wait {wait:.0f} s. Resume the run then. ({said})")
    if status:
        retryable = status in (408, 409, 429) or status >= 500
    else:
        retryable = errors.is_passing(error) or (
            isinstance(error, ModelError) and error.is_retryable
        )
    return CallError(f"{who} failed. {said}", retryable=retryable, retry_after=wait)


def surely_unbilled(error: BaseException) -> bool:
    """Whether the provider turned the request down or never saw it. If not, assume the worst."""
    if isinstance(error, BrokenStream):
        return False
    too_long = any(isinstance(cause, ContextOverflowError) for cause in errors.causes(error))
    return too_long or bool(errors.http_status(error)) or errors.never_connected(error)


def describe(error: BaseException, worker: Worker | None = None) -> str:
    """An exception as short text that is safe to record: providers echo keys in their errors."""
    text: str = as_json(f"{type(error).__name__}: {error}".removesuffix(": "))
    secrets = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    fields = getattr(worker.client, "__dict__", {}).values() if worker else ()
    secrets += [field.get_secret_value() for field in fields if isinstance(field, SecretStr)]
    for secret in secrets:
        if len(secret) >= 8:
            text = text.replace(secret, "[hidden]")
    return _LOOKS_LIKE_A_KEY.sub("[hidden]", text[:MAX_ERROR_LENGTH])
