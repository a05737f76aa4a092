"""Frozen text encoders. A saved policy remembers its encoder by name."""

import re
import threading
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import normalize

from topoloom.errors import InputError, needs_extra
from topoloom.policies.neural.fitting import one_thread
from topoloom.workers.local.loading import ONE_AT_A_TIME, limit_hub_timeouts

HASHING = "hashing"

# The transformer reads only a question's opening, which bounds the time of a decision. Averaging
# word vectors is much cheaper, so it covers more of the text.
SENTENCE_TOKENS = 64
WORD_TOKENS = 512
# Few tokens are over 8 characters, so cutting here saves tokenizing text that would be dropped.
_MAX_CHARACTERS = 8 * WORD_TOKENS
_BATCH = 32
# The size of the cache. Training, evaluation and replay all encode the same questions.
_REMEMBERED = 50_000


class Encoder(Protocol):
    """Turns texts into unit vectors, of shape [texts, width]."""

    name: str

    def sentences(self, texts: Sequence[str], done: Callable[[int], None] | None = None) -> Tensor:
        """One vector for each whole text. `done` is called with each count of finished texts."""

    def words(self, texts: Sequence[str]) -> Tensor:
        """The mean of each text's word vectors, which is cheap enough for every entity."""


class HashingEncoder:
    """Counts of hashed words and word pairs. It needs no download."""

    name = HASHING
    width = 256

    def sentences(self, texts: Sequence[str], done: Callable[[int], None] | None = None) -> Tensor:
        return self._count(
            texts, lambda words: [*map(" ".join, zip(["", *words], words, strict=False))]
        )

    def words(self, texts: Sequence[str]) -> Tensor:
        return self._count(texts, lambda words: words)

    def _count(self, texts: Sequence[str], terms: Callable[[list[str]], list[str]]) -> Tensor:
        counts = torch.zeros(len(texts), self.width)
        for row, text in zip(counts.numpy(), texts, strict=True):
            for term in terms(re.findall(r"\w+|\S", text[:_MAX_CHARACTERS].casefold())):
                code = zlib.crc32(term.encode(errors="replace"))
                # The hash's top bit gives the sign, so that collisions tend to cancel.
                row[code % self.width] += 1 if code >> 31 else -1
        return normalize(counts)


class TransformerEncoder:
    """A Hugging Face encoder, mean-pooled."""

    def __init__(self, name: str) -> None:
        with needs_extra("learn", "A text encoder"):
            limit_hub_timeouts()
            from transformers import AutoModel, AutoTokenizer
            from transformers.utils import logging

        logging.disable_progress_bar()
        self.name = str(Path(name).resolve()) if Path(name).is_dir() else name
        try:
            with ONE_AT_A_TIME:
                self._tokenizer = AutoTokenizer.from_pretrained(name)
                self._model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot load the text encoder {name!r}: {str(error).splitlines()[0]} "
                f"Give a hub name, a folder, or {HASHING!r}, which needs no download."
            ) from error
        # A fast tokenizer keeps its truncation as state, so threads must take turns.
        self._lock = threading.Lock()
        self._known: dict[str, Tensor] = {}

    def sentences(self, texts: Sequence[str], done: Callable[[int], None] | None = None) -> Tensor:
        if len(self._known) > _REMEMBERED:
            self._known = {}
        known, texts = self._known, [text[:_MAX_CHARACTERS] for text in texts]
        new = [text for text in dict.fromkeys(texts) if text not in known]
        if done:
            done(len(texts) - len(new))
        if new:
            known.update(zip(new, self._encode(new, done), strict=True))
        return torch.stack([known[text] for text in texts])

    def _encode(self, texts: Sequence[str], done: Callable[[int], None] | None) -> Tensor:
        tokens = self._tokens(texts, SENTENCE_TOKENS)
        if len(tokens) <= _BATCH and not done:
            return self._pooled(tokens)
        vectors = torch.zeros(len(texts), self._model.config.hidden_size)
        # Texts of similar length share a batch, so little is spent on padding.
        batches = torch.tensor([len(ids) for ids in tokens]).argsort(stable=True).split(_BATCH)
        with one_thread() as threads, ThreadPoolExecutor(threads) as pool:
            pooled = pool.map(self._pooled, ([tokens[row] for row in rows] for rows in batches))
            for rows, part in zip(batches, pooled, strict=True):
                vectors[rows] = part
                if done:
                    done(len(rows))
        return vectors

    @torch.no_grad()
    def _pooled(self, tokens: Sequence[list[int]]) -> Tensor:
        ids = torch.nn.utils.rnn.pad_sequence(
            [torch.tensor(each) for each in tokens], batch_first=True, padding_value=-1
        )
        real = ids >= 0
        states = self._model(input_ids=ids.clamp(min=0), attention_mask=real.long())
        return normalize((states.last_hidden_state * real[..., None]).sum(1))

    @torch.no_grad()
    def words(self, texts: Sequence[str]) -> Tensor:
        table: Tensor = self._model.get_input_embeddings().weight
        if not texts:
            return table[:0].clone()
        tokens = self._tokens(texts, WORD_TOKENS, special=False)
        starts = torch.tensor([0, *map(len, tokens[:-1])]).cumsum(0)
        flat = torch.tensor([token for ids in tokens for token in ids], dtype=torch.long)
        return normalize(torch.nn.functional.embedding_bag(flat, table, starts))

    def _tokens(self, texts: Sequence[str], limit: int, special: bool = True) -> list[list[int]]:
        cut = [text[:_MAX_CHARACTERS].encode(errors="replace").decode() or "?" for text in texts]
        with self._lock:
            batch = self._tokenizer(
                cut, truncation=True, max_length=limit, add_special_tokens=special
            )
        return list(batch["input_ids"])


@cache
def load_encoder(name: str) -> Encoder:
    """The encoder that a hub name, a folder or `hashing` names. It is loaded once."""
    return HashingEncoder() if name == HASHING else TransformerEncoder(name)
