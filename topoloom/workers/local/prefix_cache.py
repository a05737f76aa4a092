"""Prefix caching: a prompt reuses the keys and values of what it shares with a recent one.

A planner's prompt is mostly fixed examples, and a tool loop's prompt is mostly its last prompt.
On a CPU, processing those costs more than writing the reply.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from topoloom.workers.local.kv_cache import Layers, first_tokens, layers_of

# Enough for a few workers that take turns. Each lookup compares against all of them.
MAX_PROMPTS = 8
# SmolLM2-135M takes 45 KiB a token in float32, so for it this is about 23,000 tokens.
MAX_BYTES = 2**30


@dataclass(frozen=True, eq=False)
class _Entry:
    """One prompt, and its keys and values as a batch of one row."""

    tokens: list[int]
    layers: Layers

    @property
    def size(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in self.layers)

    def shared_with(self, tokens: list[int]) -> int:
        pairs = enumerate(zip(self.tokens, tokens, strict=False))
        differences = (at for at, (ours, theirs) in pairs if ours != theirs)
        return next(differences, min(len(self.tokens), len(tokens)))


class PrefixCache:
    """The keys and values of a causal model's most recent prompts."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._recent: list[_Entry] = []

    @staticmethod
    def suits(model: Any) -> bool:
        """Sliding-window and recurrent layers drop old tokens, so they cannot give a prefix."""
        if model.config.is_encoder_decoder:
            return False
        return all(
            type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers
        )

    def clear(self) -> None:
        self._recent = []

    def prefill(self, prompts: list[list[int]]) -> DynamicCache:
        """One cache that holds all the prompts, padded on the left."""
        cached = [self._prefill_one(prompt) if prompt else [] for prompt in prompts]
        longest = max(range(len(prompts)), key=lambda row: len(prompts[row]))
        width = len(prompts[longest])
        rows = [layers or first_tokens(cached[longest], 0) for layers in cached]

        def stack(parts: tuple[torch.Tensor, ...]) -> torch.Tensor:
            # Each (1, heads, its tokens, head size), to (rows, heads, width, head size).
            return torch.cat([pad(part, (0, 0, width - part.shape[-2], 0)) for part in parts])

        by_layer = (zip(*layer, strict=True) for layer in zip(*rows, strict=True))
        return self._cache([(stack(keys), stack(values)) for keys, values in by_layer])

    def _prefill_one(self, tokens: list[int]) -> Layers:
        nearest = max(self._recent, key=lambda old: old.shared_with(tokens), default=_Entry([], []))
        known = nearest.shared_with(tokens)
        layers = first_tokens(nearest.layers, known) if known else []
        if known == len(tokens):
            self._remember(nearest)
            return layers
        cache = self._cache(layers)
        unread = torch.tensor([tokens[known:]], device=self._model.device)
        self._model(input_ids=unread, cache=cache, use_cache=True, logits_to_keep=1)
        layers = layers_of(cache)
        self._remember(_Entry(tokens, layers))
        return layers

    def _remember(self, new: _Entry) -> None:
        """Put an entry first. Drop those that are prefixes of it, then the least recently used."""
        others = [old for old in self._recent if old.shared_with(new.tokens) < len(old.tokens)]
        self._recent = [new, *others][:MAX_PROMPTS]
        while sum(entry.size for entry in self._recent) > MAX_BYTES:
            self._recent.pop()

    def _cache(self, layers: Layers) -> DynamicCache:
        return DynamicCache(layers or None, config=self._model.config)
