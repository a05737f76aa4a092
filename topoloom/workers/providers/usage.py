"""Reading a reply's usage, as each provider's LangChain package reports it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.messages.ai import UsageMetadata

from topoloom.workers.prices import Usage


def total_usage(reports: Iterable[UsageMetadata | None]) -> Usage | None:
    """The sum of what a provider reported, or None if it reported nothing."""
    counts = [_read(report) for report in reports if report]
    total = Usage(*map(sum, zip(*counts, strict=True)))
    return total if total.input_tokens or total.output_tokens else None


def streamed_usage(chunks: Sequence[AIMessage]) -> Usage | None:
    """A stream's usage. Some servers report increments, and others a running total each time."""
    reports = [chunk.usage_metadata for chunk in chunks if chunk.usage_metadata]
    running_totals = sum(report["input_tokens"] > 0 for report in reports) > 1
    return total_usage(reports[-1:] if running_totals else reports)


def _read(report: UsageMetadata) -> Usage:
    sent, received = max(report.get("input_tokens", 0), 0), max(report.get("output_tokens", 0), 0)
    # Some providers count reasoning in the total alone, and still bill it as output.
    received = max(received, report.get("total_tokens", 0) - sent)
    inputs, outputs = report.get("input_token_details", {}), report.get("output_token_details", {})
    cached = min(_count(inputs, "cache_read"), sent)
    for_an_hour = _count(inputs, "ephemeral_1h_input_tokens")
    by_lifetime = for_an_hour + _count(inputs, "ephemeral_5m_input_tokens")
    written = min(max(_count(inputs, "cache_creation"), by_lifetime), sent - cached)
    return Usage(
        sent,
        received,
        cached,
        written,
        reasoning_tokens=_count(outputs, "reasoning"),
        hour_write_tokens=min(for_an_hour, written),
        audio_input_tokens=min(_count(inputs, "audio"), sent - cached - written),
        audio_output_tokens=min(_count(outputs, "audio"), received),
    )


def _count(details: Mapping[str, Any], name: str) -> int:
    # OpenAI's package puts a service tier before the name, as in `priority_cache_read`.
    counts = (count for key, count in details.items() if key == name or key.endswith(f"_{name}"))
    return max(0, sum(filter(None, counts)))
