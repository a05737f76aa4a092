"""A planner's turns as token sequences, with everything that it did not write masked out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from topoloom.record import Sample
from topoloom.workers.local.weights import Weights


@dataclass(frozen=True)
class Tokens:
    """One sequence to train on. The three tuples are equally long.

    Attributes:
        mask: 1 on the planner's own tokens; 0 on prompts and observations.
        advantages: The advantage of the turn that each token belongs to.
    """

    ids: tuple[int, ...] = ()
    mask: tuple[int, ...] = ()
    advantages: tuple[float, ...] = ()


def join_turns(turns: Iterable[tuple[Sequence[int], Sequence[int], float]]) -> list[Tokens]:
    """Lay out one run's turns, each given as its prompt, its reply and its advantage.

    A prompt that continues the sequence so far extends it, so a conversation is read once. Any
    other, such as a rewritten history, starts a new one: a reply is only ever trained after the
    exact tokens that it followed.
    """
    sequences: list[Tokens] = []
    for prompt, reply, advantage in turns:
        continues = sequences and tuple(prompt[: len(sequences[-1].ids)]) == sequences[-1].ids
        start = sequences.pop() if continues else Tokens()
        unwritten = len(prompt) - len(start.ids)
        sequences.append(
            Tokens(
                ids=(*prompt, *reply),
                mask=start.mask + (0,) * unwritten + (1,) * len(reply),
                advantages=start.advantages + (0.0,) * unwritten + (advantage,) * len(reply),
            )
        )
    return sequences


def tokenize(turns: Iterable[tuple[Sample, float]], weights: Weights) -> list[Tokens]:
    """One run's samples and their advantages. A sample keeps the tokens that it was drawn as."""
    tokenizer = weights.tokenizer

    def reply(sample: Sample) -> Sequence[int]:
        return sample.token_ids or [
            *tokenizer.encode(sample.text, add_special_tokens=False, split_special_tokens=True),
            tokenizer.eos_token_id,
        ]

    return join_turns(
        (weights.encode(list(sample.messages)), reply(sample), advantage)
        for sample, advantage in turns
    )
