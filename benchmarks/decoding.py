"""The local decoder beside transformers' `generate`, in CPU seconds on one thread.

    python benchmarks/decoding.py

It needs the `learn` extra. `generate` gets concurrent requests as one batch, first plainly and then
with their shared prefix cached by hand. Every column must write the same tokens. The second table
times one token with each of transformers' two key-value caches.
"""

import copy
import gc
import time
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from unittest.mock import patch

import torch
from llguidance import LLMatcher
from transformers import DynamicCache, LogitsProcessor

from topoloom.workers.local import decoding
from topoloom.workers.local.kv_cache import with_room
from topoloom.workers.local.loading import Source
from topoloom.workers.local.requests import GenerationRequest, SamplingParams
from topoloom.workers.local.weights import Weights, load_weights

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

TOPICS = ["wool", "the tides", "bees", "glass", "old maps", "rain", "bread", "steam engines"]
EXAMPLES = "".join(
    f"Question: Who first wrote about {topic}, and in which year?\n"
    f'Plan: subtasks = ["Find who wrote about {topic}", "Find the year"], workers = [0, 1]\n\n'
    for topic in TOPICS[:6]
)
PLAN = r"""start: "subtasks = [" TEXT (", " TEXT)~0..2 "], workers = [" /[0-2](, [0-2]){0,2}/ "]"
TEXT: /"[A-Za-z ]{8,40}"/"""

Tokens = list[int]


@dataclass(frozen=True)
class Call:
    prompt: str
    max_tokens: int
    grammar: str | None = None
    seed: int | None = None
    """With a seed the reply is sampled at temperature 1, and without one it is greedy."""

    @property
    def conversation(self) -> list[dict[str, str]]:
        return [{"role": "user", "content": self.prompt}]


def planning(topic: str, max_tokens: int, **settings: object) -> Call:
    return Call(f"{EXAMPLES}Question: Who sells {topic}?\nPlan:", max_tokens, **settings)


# A workload is a list of batches, which run one after another.
WORKLOADS = {
    "One reply": [[Call("Tell me about wool.", 32)]],
    "8 concurrent, 4 to 32 tokens": [
        [Call(f"Tell me about {topic}.", 4 * n) for n, topic in enumerate(TOPICS, 1)]
    ],
    "8 concurrent, one of 48 tokens and seven of 4": [
        [Call(f"Tell me about {topic}.", 4 if n else 48) for n, topic in enumerate(TOPICS)]
    ],
    "3 in turn, one long prefix": [[planning(topic, 8)] for topic in TOPICS[:3]],
    "GRPO group of 8, grammar": [[planning("wool", 48, grammar=PLAN, seed=n) for n in range(8)]],
}


class PerRowSettings(LogitsProcessor):
    """Each row's grammar, seed and token limit, which `generate` has only for a whole batch."""

    def __init__(self, weights: Weights, calls: list[Call]) -> None:
        self.calls, self.end, self.written = calls, weights.end_tokens[0], 0
        self.generators = [torch.Generator().manual_seed(call.seed or 0) for call in calls]
        self.matchers = [
            call.grammar and LLMatcher(weights.grammar_tokenizer, call.grammar, log_level=0)
            for call in calls
        ]

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """Leave one token possible in each row of `scores`: (rows, vocabulary)."""
        chosen = torch.full_like(scores, -torch.inf)
        for row, (call, matcher) in enumerate(zip(self.calls, self.matchers, strict=True)):
            if self.written >= call.max_tokens or (self.written and tokens[row, -1] == self.end):
                chosen[row, self.end] = 0
                continue
            logits = scores[row]
            if matcher:
                allowed = bytearray(matcher.compute_logit_bias())
                refused = torch.frombuffer(allowed, dtype=torch.uint8) == 0
                logits = logits.masked_fill(refused, -torch.inf)
            if call.seed is None:
                token = int(logits.argmax())
            else:
                chances = logits.log_softmax(-1).exp()
                token = int(torch.multinomial(chances, 1, generator=self.generators[row]))
            if matcher:
                matcher.consume_token(token)
            chosen[row, token] = 0
        self.written += 1
        return chosen


@torch.no_grad()
def with_generate(weights: Weights, batches: list[list[Call]], *, reuse: bool) -> list[Tokens]:
    prompts = [[weights.encode(call.conversation) for call in batch] for batch in batches]
    everything = [prompt for batch in prompts for prompt in batch]
    same = takewhile(lambda column: len(set(column)) == 1, zip(*everything, strict=False))
    shared = [column[0] for column in same][:-1] if reuse and len(everything) > 1 else []
    prefix = DynamicCache(config=weights.model.config)
    if shared:
        weights.model(torch.tensor([shared]), cache=prefix, use_cache=True, logits_to_keep=1)
    replies, end = [], weights.end_tokens[0]
    for calls, rows in zip(batches, prompts, strict=True):
        # The padding goes after the shared prefix, so that one cached prefix serves every row.
        width, at = max(map(len, rows)), len(shared)
        padded = torch.tensor([row[:at] + [-1] * (width - len(row)) + row[at:] for row in rows])
        cache = copy.deepcopy(prefix)
        cache.batch_repeat_interleave(len(rows))
        output = weights.model.generate(
            padded.clamp(min=0),
            attention_mask=(padded >= 0).long(),
            cache=cache,
            logits_processor=[PerRowSettings(weights, calls)],
            max_new_tokens=max(call.max_tokens for call in calls),
            do_sample=False,
        )
        replies += [[token for token in row if token != end] for row in output[:, width:].tolist()]
    return replies


def with_decoder(weights: Weights, batches: list[list[Call]], *, reuse: bool) -> list[Tokens]:
    replies = []
    with nullcontext() if reuse else patch.object(decoding.PrefixCache, "suits", lambda _: False):
        decoder = decoding.Decoder(weights)
        for calls in batches:
            updates = [[] for _ in calls]
            decoder.answer([*map(request_for, calls, updates, strict=True)])
            replies += [each[-1].token_ids for each in updates]
    return [[token for token in reply if token not in weights.end_tokens] for reply in replies]


def request_for(call: Call, updates: list[object]) -> GenerationRequest:
    temperature = 0.0 if call.seed is None else 1.0
    params = SamplingParams(call.max_tokens, temperature, 1.0, call.seed, (), call.grammar, None)
    return GenerationRequest(call.conversation, params, updates.append)


COLUMNS = {
    "generate": partial(with_generate, reuse=False),
    "generate, prefix reused": partial(with_generate, reuse=True),
    "Decoder": partial(with_decoder, reuse=True),
    "Decoder, no prefix cache": partial(with_decoder, reuse=False),
}


@torch.no_grad()
def seconds_per_token(weights: Weights, rows: int, length: int, steps: int = 6) -> list[float]:
    """With a `DynamicCache` and with a `StaticCache`, which take turns, on random keys."""
    config = weights.model.config
    keys = torch.randn(rows, config.num_key_value_heads, length, config.head_dim)
    dynamic = DynamicCache([(keys, keys)] * config.num_hidden_layers, config=config)
    caches, seconds = [dynamic, with_room(dynamic, config)], [0.0, 0.0]
    for step in range(steps):
        mask = torch.ones(rows, length + step + 1, dtype=torch.long)
        for number, cache in enumerate(caches):
            start = time.process_time()
            weights.model(mask[:, :1], attention_mask=mask, cache=cache, use_cache=True)
            seconds[number] += (time.process_time() - start) / steps
    return seconds


def main() -> None:
    torch.set_num_threads(1)
    weights = load_weights(Source(MODEL, device="cpu"))
    for run in COLUMNS.values():  # Warm up, and build the grammar's tokenizer.
        run(weights, [[Call("Hi", 1, PLAN)]])
    print(f"| Workload | Prompt tokens | Written | {' | '.join(COLUMNS)} |")
    print("|---" * (3 + len(COLUMNS)) + "|")
    for name, batches in WORKLOADS.items():
        seconds, replies = [], []
        for run in COLUMNS.values():
            gc.collect()
            start = time.process_time()
            replies.append(run(weights, batches))
            seconds.append(f"{time.process_time() - start:.1f}")
        assert all(each == replies[0] for each in replies), "The columns wrote different tokens."
        read, written = len(weights.encode(batches[0][0].conversation)), sum(map(len, replies[0]))
        print(f"| {name} | {read} | {written} | {' | '.join(seconds)} |", flush=True)

    print("\n| Rows | Cached tokens | DynamicCache | StaticCache |\n|---|---|---|---|")
    for rows, length in [(1, 400), (8, 400), (32, 400)]:
        dynamic, static = seconds_per_token(weights, rows, length)
        print(f"| {rows} | {length} | {dynamic:.3f} | {static:.3f} |", flush=True)


if __name__ == "__main__":
    main()
