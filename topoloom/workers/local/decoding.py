"""Decoding a batch. Each row has its own settings, and leaves the batch as soon as it ends.

transformers' `generate` keeps a finished row in the batch until the longest one ends.
`benchmarks/decoding.py` compares the two.
"""

from collections.abc import Generator
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, DynamicCache

from topoloom.workers.local.kv_cache import padded_mask, supports_static_cache, with_room
from topoloom.workers.local.prefix_cache import PrefixCache
from topoloom.workers.local.requests import GenerationRequest
from topoloom.workers.local.sampling import Generation
from topoloom.workers.local.weights import Weights

Steps = Generator[torch.Tensor, tuple[torch.Tensor, torch.Tensor]]
"""Yields logits (rows, vocabulary). Receives the rows to keep (kept,), and tokens (kept, 1)."""


class Decoder:
    """Answers batches of requests with one model. Only one thread may use it.

    Args:
        weights: The model.
        in_training: The weights may change between batches, so cached prefixes are dropped.
    """

    def __init__(self, weights: Weights, *, in_training: bool = False) -> None:
        self._in_training = in_training
        self._weights = weights
        self._model = weights.model
        self._prefixes = PrefixCache(self._model) if PrefixCache.suits(self._model) else None

    def answer(self, requests: list[GenerationRequest]) -> None:
        """Decode every request, reporting to each its text and then its completion or its error."""
        generations = []
        for request in requests:
            try:
                generations.append(Generation(request, self._weights))
            except Exception as error:
                request.report(error)
        if not generations:
            return
        try:
            self._decode(generations)
        except Exception as error:
            for generation in generations:
                if not generation.done:
                    generation.fail(error)

    @torch.no_grad()
    def _decode(self, generations: list[Generation]) -> None:
        start = self._seq2seq_steps if self._weights.is_seq2seq else self._causal_steps
        if self._in_training and self._prefixes is not None:
            self._prefixes.clear()
        steps = start([generation.prompt for generation in generations])
        scores = next(steps)
        while True:
            for generation, logits in zip(generations, scores.float().cpu(), strict=True):
                generation.extend(logits)
            rows = [
                row
                for row, generation in enumerate(generations)
                if not generation.done and not generation.request.cancelled.is_set()
            ]
            if not rows:
                return
            generations = [generations[row] for row in rows]
            tokens = [generation.tokens[-1:] for generation in generations]
            scores = steps.send((self._tensor(rows), self._tensor(tokens)))

    def _causal_steps(self, prompts: list[list[int]]) -> Steps:
        tokens, mask = self._pad(prompts, "left")
        cache: Cache
        if self._prefixes is None:
            cache = DynamicCache(config=self._model.config)
        else:
            # The last token is left to the loop, which needs its scores.
            cache, tokens = (
                self._prefixes.prefill([prompt[:-1] for prompt in prompts]),
                tokens[:, -1:],
            )
        static = self._prefixes is not None and supports_static_cache(self._model)
        while True:
            if static:
                cache = with_room(cache, self._model.config)
            # Padding takes no position. `mask` is (rows, all tokens), and this (rows, new tokens).
            positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            output = self._model(
                input_ids=tokens,
                attention_mask=padded_mask(mask, cache),
                position_ids=positions,
                cache=cache,
                use_cache=True,
                logits_to_keep=1,
            )
            rows, tokens = yield output.logits[:, -1]
            if len(rows) < len(mask):
                cache.reorder_cache(rows)  # type: ignore[arg-type]
            mask = torch.cat([mask[rows], torch.ones_like(tokens)], dim=-1)

    def _seq2seq_steps(self, prompts: list[list[int]]) -> Steps:
        tokens, mask = self._pad(prompts, "right")
        # (rows, prompt tokens, hidden size)
        encoded = self._model.get_encoder()(input_ids=tokens, attention_mask=mask)[0]
        first = self._model.generation_config.decoder_start_token_id
        tokens, cache = self._tensor([[first]] * len(prompts)), None
        while True:
            output = self._model(
                encoder_outputs=(encoded,),
                attention_mask=mask,
                decoder_input_ids=tokens,
                cache=cache,
                use_cache=True,
            )
            cache = output.cache
            rows, tokens = yield output.logits[:, -1]
            if len(rows) < len(mask):
                cache.reorder_cache(rows)
                encoded, mask = encoded[rows], mask[rows]

    def _pad(self, prompts: list[list[int]], side: str) -> tuple[torch.Tensor, torch.Tensor]:
        """Tokens and their attention mask, each (rows, longest prompt). Padding is token 0."""
        rows = [self._tensor(prompt) for prompt in prompts]
        padded = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side=side)
        return padded.clamp(min=0), (padded >= 0).long()

    def _tensor(self, values: list[Any]) -> torch.Tensor:
        return torch.tensor(values, device=self._model.device)
