"""Loading a model and its tokenizer, and turning a conversation into tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import transformers
from jinja2 import TemplateError
from llguidance import LLTokenizer
from llguidance.hf import from_tokenizer

from topoloom.errors import InputError
from topoloom.workers.local.loading import Source
from topoloom.workers.local.requests import Conversation

# A Unicode noncharacter, so never in real text. The prompt is tokenized in pieces split at it.
SPLIT_MARK = "\ufdd0"


@dataclass(frozen=True)
class Weights:
    """A causal or seq2seq model, ready to decode."""

    model: Any
    tokenizer: Any

    @property
    def is_seq2seq(self) -> bool:
        return bool(self.model.config.is_encoder_decoder)

    @cached_property
    def context_window(self) -> int:
        config = self.model.config.get_text_config()
        positions = getattr(config, "max_position_embeddings", None)
        return int(positions or self.tokenizer.model_max_length)

    @cached_property
    def end_tokens(self) -> list[int]:
        listed = self.model.generation_config.eos_token_id
        tokens = [self.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]
        return [token for token in dict.fromkeys(tokens) if token is not None]

    @cached_property
    def grammar_tokenizer(self) -> LLTokenizer:
        try:
            return from_tokenizer(self.tokenizer, eos_token=self.end_tokens)
        except ValueError as error:
            raise InputError(
                "Grammars, tools and structured output need a tokenizer that can spell any text, "
                "which this model's cannot. Use a causal chat model, such as SmolLM2 or Qwen."
            ) from error

    def encode(self, conversation: Conversation) -> list[int]:
        """The prompt's tokens. A control token spelt out in a message stays ordinary text."""
        if not self.tokenizer.chat_template:
            return list(
                self.tokenizer.encode(
                    _as_transcript(conversation), split_special_tokens=True, verbose=False
                )
            )
        escaped = [
            {**turn, "content": escape_control_tokens(turn["content"], self.tokenizer, SPLIT_MARK)}
            for turn in conversation
        ]
        try:
            prompt = self.tokenizer.apply_chat_template(
                escaped, add_generation_prompt=True, tokenize=False
            )
        except TemplateError as error:
            raise InputError(f"The model's chat template refuses these messages: {error}") from None
        pieces = self.tokenizer(prompt.split(SPLIT_MARK), add_special_tokens=False, verbose=False)
        return [token for piece in pieces["input_ids"] for token in piece]


def escape_control_tokens(text: str, tokenizer: Any, separator: str) -> str:
    """Put `separator` inside each control token in `text`, so that it tokenizes as plain text."""
    for token in tokenizer.added_tokens_decoder.values():
        if token.special:
            text = text.replace(token.content, token.content[0] + separator + token.content[1:])
    return text


def _as_transcript(conversation: Conversation) -> str:
    """A prompt for a model with no chat template: speakers are named only in a dialogue."""
    if all(turn["role"] != "assistant" for turn in conversation):
        return "\n\n".join(turn["content"] for turn in conversation)
    lines = [f"{turn['role'].title()}: {turn['content']}" for turn in conversation]
    return "\n\n".join([*lines, "Assistant:"])


def best_device() -> str:
    """CUDA or MPS where present, and otherwise the CPU."""
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def load_model(loader: Any, source: Source) -> Any:
    """A model from one of transformers' `Auto` classes, on its device, with its adapter merged."""
    device = source.device or best_device()
    # Half precision reads a prompt about four times slower than float32 on most CPUs.
    dtype = source.dtype or ("float32" if device == "cpu" else "auto")
    model = loader.from_pretrained(
        source.model, dtype=dtype, use_safetensors=True, trust_remote_code=False
    )
    if source.adapter is not None:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, source.adapter).merge_and_unload()
    return model.to(device).eval()


def load_weights(source: Source) -> Weights:
    """A language model and its tokenizer, from the Hugging Face hub or a folder."""
    config = transformers.AutoConfig.from_pretrained(source.model, trust_remote_code=False)
    loader = (
        transformers.AutoModelForSeq2SeqLM
        if config.is_encoder_decoder
        else transformers.AutoModelForCausalLM
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(source.model, trust_remote_code=False)
    return Weights(load_model(loader, source), tokenizer)
