"""Tiny models with random weights, which decode in milliseconds."""

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = (
    "{% for turn in messages %}<start>{{ turn.role }}\n{{ turn.content }}<end>{% endfor %}"
    "<start>assistant\n"
)
SHARED = {"vocab_size": 264, "eos_token_id": 1, "bos_token_id": 0, "pad_token_id": 1}
LLAMA = SHARED | {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.3,
}
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**LLAMA),
    "sliding": lambda: transformers.MistralConfig(**LLAMA, sliding_window=8),
    "gpt2": lambda: transformers.GPT2Config(
        **SHARED, n_embd=32, n_layer=2, n_head=4, initializer_range=0.3
    ),
    "alibi": lambda: transformers.BloomConfig(
        **SHARED, hidden_size=32, n_layer=2, n_head=4, initializer_range=1.0
    ),
    "t5": lambda: transformers.T5Config(
        **SHARED,
        d_model=32,
        d_kv=8,
        d_ff=64,
        num_layers=2,
        num_heads=4,
        decoder_start_token_id=0,
        initializer_factor=3.0,
    ),
}


def byte_tokenizer(template):
    alphabet = ["<start>", "<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: at for at, token in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<start>", eos_token="<end>", chat_template=template
    )


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Folders by architecture. Only `llama` has a chat template."""
    folders = {}
    for kind, config in CONFIGS.items():
        torch.manual_seed(0)
        auto = transformers.AutoModelForCausalLM
        if kind == "t5":
            auto = transformers.AutoModelForSeq2SeqLM
        folders[kind] = tmp_path_factory.mktemp(kind)
        auto.from_config(config()).save_pretrained(folders[kind])
        byte_tokenizer(TEMPLATE if kind == "llama" else None).save_pretrained(folders[kind])
    return folders


@pytest.fixture(scope="session")
def terse(tmp_path_factory):
    """A model that ignores its prompt, and closes every string and object as soon as it may."""
    folder, tokenizer = tmp_path_factory.mktemp("terse"), byte_tokenizer(TEMPLATE)
    config = transformers.GPT2Config(**SHARED, n_embd=4, n_layer=1, n_head=1, n_positions=2048)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    model.transformer.ln_f.weight.zero_()
    model.transformer.ln_f.bias.fill_(1)
    model.lm_head.weight[tokenizer.convert_tokens_to_ids(['"', "}"])] = 1
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
