"""What passes between a caller and the thread that decodes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event
from typing import Literal

Conversation = list[dict[str, str]]
"""Messages as chat templates read them: a `role` and a `content` each."""


@dataclass(frozen=True)
class SamplingParams:
    """How one reply is decoded. `LocalChatModel` describes the fields."""

    max_tokens: int
    temperature: float
    top_p: float
    seed: int | None
    stop: tuple[str, ...]
    grammar: str | None
    context_window: int | None


@dataclass(frozen=True)
class Completion:
    """A whole reply. `token_ids` holds the end token too, if the model wrote one."""

    text: str
    finish_reason: Literal["stop", "length"]
    prompt_token_ids: list[int]
    token_ids: list[int]
    logprobs: list[float]


Update = str | Completion | Exception
"""A request reports any number of pieces of text, and then a completion or an error."""


@dataclass(frozen=True)
class GenerationRequest:
    """One request. `report` is called on the decoding thread, and must not block."""

    conversation: Conversation
    sampling: SamplingParams
    report: Callable[[Update], None]
    cancelled: Event = field(default_factory=Event)
