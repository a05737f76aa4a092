"""Generating one reply: choosing each token, and deciding when to stop."""

import torch
from langchain_core.exceptions import ContextOverflowError
from llguidance import LLMatcher
from tokenizers.decoders import DecodeStream

from topoloom.errors import CallError, InputError
from topoloom.workers.local.requests import Completion, GenerationRequest
from topoloom.workers.local.weights import Weights


class Generation:
    """A request's state while it is decoded. It reports text as soon as it is final."""

    def __init__(self, request: GenerationRequest, weights: Weights) -> None:
        self.request = request
        self.prompt = weights.encode(request.conversation)
        self.tokens: list[int] = []
        self.done = False
        self._weights = weights
        self._max_tokens = self._token_limit()
        self._matcher = self._compile_grammar()
        self._logprobs: list[float] = []
        self._pieces = DecodeStream(skip_special_tokens=True)
        self._text = ""
        self._reported = 0
        seed = request.sampling.seed
        self._random = None if seed is None else torch.Generator().manual_seed(seed)

    def extend(self, logits: torch.Tensor) -> None:
        """Add one token, given the model's scores for it. Shape: (vocabulary,), on the CPU."""
        token = self._choose(logits)
        self.tokens.append(token)
        if token in self._weights.end_tokens:
            return self._finish(complete=True)
        if self._matcher is not None and not self._matcher.consume_token(token):
            return self.fail(CallError(f"The grammar gave out: {self._matcher.get_error()}"))
        self._text += self._pieces.step(self._weights.tokenizer.backend_tokenizer, token) or ""

        stops = self.request.sampling.stop
        if found := [at for stop in stops if (at := self._text.find(stop, self._reported)) >= 0]:
            self._text = self._text[: min(found)]
            return self._finish(complete=True)
        if len(self.tokens) == self._max_tokens:
            return self._finish(complete=self._matcher is not None and self._matcher.is_stopped())
        # The tail is held back while it could still turn out to begin a stop string.
        return self._report_up_to(len(self._text) - max(map(len, stops), default=1) + 1)

    def fail(self, error: Exception) -> None:
        self.done = True
        self.request.report(error)

    def _choose(self, logits: torch.Tensor) -> int:
        sampling = self.request.sampling
        if self._matcher is not None:
            # (vocabulary,), and 0 where the grammar forbids the token.
            bias = torch.frombuffer(
                bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8
            )
            # A model's output layer is often padded to more rows than there are tokens.
            logits = logits[: len(bias)].masked_fill(bias[: len(logits)] == 0, -torch.inf)
        logprobs = torch.log_softmax(logits / (sampling.temperature or 1.0), dim=-1)
        if sampling.temperature == 0:
            token = int(logprobs.argmax())
        else:
            if sampling.top_p < 1:
                logprobs = _nucleus(logprobs, sampling.top_p)
            token = int(torch.multinomial(logprobs.exp(), 1, generator=self._random))
        self._logprobs.append(float(logprobs[token]))
        return token

    def _report_up_to(self, end: int) -> None:
        if end > self._reported:
            self.request.report(self._text[self._reported : end])
            self._reported = end

    def _finish(self, *, complete: bool) -> None:
        self.done = True
        self._report_up_to(len(self._text))
        self.request.report(
            Completion(
                self._text,
                "stop" if complete else "length",
                self.prompt,
                self.tokens,
                self._logprobs,
            )
        )

    def _token_limit(self) -> int:
        if not self.prompt:
            raise InputError("The prompt is empty. Give the model some text.")
        window = self.request.sampling.context_window or self._weights.context_window
        room = window if self._weights.is_seq2seq else window - len(self.prompt)
        if len(self.prompt) > window or room == 0:
            raise ContextOverflowError(
                f"The prompt has {len(self.prompt):,} tokens, and the model's context window "
                f"holds {window:,}. Shorten the prompt, or use a model with a larger window."
            )
        return min(room, self.request.sampling.max_tokens)

    def _compile_grammar(self) -> LLMatcher | None:
        if self.request.sampling.grammar is None:
            return None
        matcher = LLMatcher(
            self._weights.grammar_tokenizer, self.request.sampling.grammar, log_level=0
        )
        if matcher.is_error():
            raise InputError(f"The grammar is not valid llguidance Lark: {matcher.get_error()}")
        return matcher


def _nucleus(logprobs: torch.Tensor, top_p: float) -> torch.Tensor:
    """Keep the likeliest tokens that add up to `top_p`, and renormalize. Shape: (vocabulary,)."""
    chances, order = logprobs.exp().sort(descending=True)
    outside = order[chances.cumsum(0) - chances >= top_p]
    return torch.log_softmax(logprobs.index_fill(0, outside, -torch.inf), dim=-1)
