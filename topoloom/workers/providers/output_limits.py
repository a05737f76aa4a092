"""The output limit, under each of its names and wherever a setting can hide one."""

from collections.abc import Iterator, Mapping
from typing import Any

LIMIT_NAMES = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict", "max_new_tokens"),
    *("maxTokens", "maxOutputTokens", "max_gen_len", "max_tokens_to_sample"),
)
# The settings whose content a client copies into its request.
PASSED_THROUGH = (
    *("model_kwargs", "extra_body", "generation_config", "options"),
    *("additional_model_request_fields", "inferenceConfig", "inference_config"),
)
# A model's fields that bear on a call's cost, under the names that its arguments have too.
COSTLY_FIELDS = (
    *LIMIT_NAMES,
    *PASSED_THROUGH,
    *("n", "service_tier", "thinking", "thinking_budget", "thinking_level", "betas"),
    *("reasoning", "reasoning_effort"),
)


def stated(settings: Mapping[str, Any], *names: str) -> Iterator[Any]:
    """The values that the settings give to any of these names, at the top first."""
    yield from (settings[name] for name in names if settings.get(name) is not None)
    for inner in map(settings.get, PASSED_THROUGH):
        if isinstance(inner, Mapping):
            yield from stated(inner, *names)


def stated_limits(settings: Mapping[str, Any]) -> list[int]:
    numbers = (each for each in stated(settings, *LIMIT_NAMES) if isinstance(each, int | float))
    return [int(number) for number in numbers if number > 0]


def with_limit(settings: Mapping[str, Any], limit: int) -> dict[str, Any]:
    """The settings, with `limit` in place of each one that they state."""

    def changed(name: str, value: Any) -> Any:
        if name in PASSED_THROUGH and isinstance(value, Mapping):
            return with_limit(value, limit)
        return limit if name in LIMIT_NAMES and value is not None else value

    return {name: changed(name, value) for name, value in settings.items()}


def bounded(settings: Mapping[str, Any], limit: int) -> dict[str, Any]:
    """The settings, with `limit` wherever they ask for no limit, as None and -1 do."""

    def changed(name: str, value: Any) -> Any:
        if name in PASSED_THROUGH and isinstance(value, Mapping):
            return bounded(value, limit)
        return limit if name in LIMIT_NAMES and not stated_limits({name: value}) else value

    return {name: changed(name, value) for name, value in settings.items()}


def asks_to_think(settings: Mapping[str, Any]) -> bool:
    names = ("reasoning_effort", "reasoning", "thinking", "thinking_budget", "thinking_level")
    off = (False, "none", {"type": "disabled"}, {"effort": "none"}, {"enabled": False})
    return any(value not in off for value in stated(settings, *names))


def thinking_budget(settings: Mapping[str, Any]) -> int:
    """Anthropic's budget for thinking, which must lie below the limit unless it is interleaved."""
    if "interleaved" in str(settings.get("betas")):
        return 0
    given = (each for each in stated(settings, "thinking") if isinstance(each, Mapping))
    return max((int(each.get("budget_tokens") or 0) for each in given), default=0)
