"""What a call costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from topoloom.errors import InputError

# What writing to a provider's cache costs, against plain input: for five minutes, and for an hour.
WRITE_PREMIUM = 1.25
HOUR_WRITE_PREMIUM = 2.0
# Service tiers that cost no more than the standard one.
PLAIN_TIERS = (None, "auto", "default", "standard", "standard_only", "on_demand", "flex")

# LangChain's provider names, where the price list has another.
_PROVIDERS = {
    "azure_openai": "azure",
    "amazon_bedrock": "aws",
    "anthropic_bedrock": "aws",
    "anthropic-bedrock": "aws",
    "bedrock": "aws",
    "bedrock_converse": "aws",
    "google_genai": "google",
    "google_vertexai": "google",
    "mistralai": "mistral",
    "xai": "x-ai",
}


class Usage(NamedTuple):
    """Token counts. All after the first two are parts of those, and not additions to them.

    Attributes:
        hour_write_tokens: The part of `cache_write_tokens` that is kept for an hour.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    hour_write_tokens: int = 0
    audio_input_tokens: int = 0
    audio_output_tokens: int = 0


@dataclass(frozen=True)
class FlatPrice:
    """Dollars per million tokens, whatever their kind or service tier."""

    input: float
    output: float
    cached: float

    def cost(self, usage: Usage, tier: str | None = None) -> float:
        fresh = usage.input_tokens - usage.cached_tokens
        fresh_and_written = (
            fresh
            + usage.cache_write_tokens * (WRITE_PREMIUM - 1)
            + usage.hour_write_tokens * (HOUR_WRITE_PREMIUM - WRITE_PREMIUM)
        )
        spent = fresh_and_written * self.input + usage.cached_tokens * self.cached
        return (spent + usage.output_tokens * self.output) / 1e6

    def worst_case(self, usage: Usage, tier: str | None = None) -> float:
        """The most that a request of this size can cost, whatever the provider's cache does."""
        all_cached = Usage(*usage[:2], cached_tokens=usage.input_tokens)
        return max(self.cost(usage), self.cost(all_cached))


@dataclass(frozen=True)
class ListedPrice:
    """A model's entry in the price list that genai-prices ships, with its tiers and cache rates."""

    provider: str | None
    model: str

    def cost(self, usage: Usage, tier: str | None = None) -> float:
        import genai_prices  # takes a second, which runs with no listed model should not pay

        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cache_write_1h_tokens=usage.hour_write_tokens,
            input_audio_tokens=usage.audio_input_tokens,
            cache_audio_read_tokens=0,
            output_audio_tokens=usage.audio_output_tokens,
        )
        served = {"service_tier": tier} if tier else None
        priced = genai_prices.calc_price(
            counts, self.model, provider_id=self.provider, price_context=served
        )
        return float(priced.total_price)

    def worst_case(self, usage: Usage, tier: str | None = None) -> float:
        # Some providers write to their cache unasked, and a cheaper tier may fall back.
        written = usage._replace(cache_write_tokens=usage.input_tokens - usage.audio_input_tokens)
        tiers = (None,) if tier in PLAIN_TIERS else (None, tier)
        return max(self.cost(case, each) for case in (usage, written) for each in tiers)

    def lacks(self, tier: str | None) -> bool:
        """Whether a tier may cost more, and the list does not say how much."""
        sample = Usage(1_000, 1_000)
        return tier not in PLAIN_TIERS and self.cost(sample, tier) == self.cost(sample)


Price = FlatPrice | ListedPrice
FREE = FlatPrice(0.0, 0.0, 0.0)


def flat_price(worker: str, rates: Sequence[float]) -> FlatPrice:
    """Read `price=(in, out)` or `(in, out, cached in)`."""
    if not (
        isinstance(rates, tuple | list)
        and len(rates) in (2, 3)
        and all(isinstance(rate, int | float) and 0 <= rate < math.inf for rate in rates)
    ):
        raise InputError(
            f"Worker {worker!r} has price={rates!r}. Give dollars per million tokens as "
            "(input, output) or (input, output, cached input), none of them negative."
        )
    return FlatPrice(rates[0], rates[1], rates[2] if len(rates) == 3 else rates[0])


def listed_price(provider: str | None, model: str | None) -> ListedPrice | None:
    """The listed price of a model, or None if it has none."""
    if not provider or not model:
        return None
    price = ListedPrice(_PROVIDERS.get(provider, provider), model.removeprefix("models/"))
    try:
        # Some entries have no token rates at all, and zero would let them through any cap.
        return price if price.cost(Usage(1_000, 1_000)) > 0 else None
    except LookupError:
        return None
