"""Key-value caches with spare room, so that adding a token does not copy the earlier ones.

transformers' `DynamicCache` is copied whole for every token, which slows a large batch of long
prompts. Its `StaticCache` is not, but attends to all of its room, so it is given little at a time.
"""

from typing import Any

import torch
from torch.nn.functional import pad
from transformers import Cache, StaticCache

# One copy in this many tokens costs little, and so does attending to this many empty places.
SPARE_TOKENS = 64

Layers = list[tuple[torch.Tensor, torch.Tensor]]
"""Keys and values for each layer, shaped (rows, key-value heads, tokens, head size)."""


def supports_static_cache(model: Any) -> bool:
    """transformers sets this flag on the architectures that work with a cache of fixed size."""
    return bool(getattr(model, "_can_compile_fullgraph", False))


def layers_of(cache: Cache) -> Layers:
    """What a cache of full-attention layers holds, without its spare room."""
    layers: list[Any] = cache.layers
    return first_tokens([(each.keys, each.values) for each in layers], int(cache.get_seq_length()))


def first_tokens(layers: Layers, count: int) -> Layers:
    return [(keys[..., :count, :], values[..., :count, :]) for keys, values in layers]


def with_room(cache: Cache, config: Any) -> Cache:
    """A `StaticCache` with room for another token: `cache` itself, or a longer copy of it."""
    used = int(cache.get_seq_length())
    if not used or (isinstance(cache, StaticCache) and used < cache.get_max_length()):
        return cache
    longer = StaticCache(config=config, max_cache_len=used + SPARE_TOKENS)
    for number, (keys, values) in enumerate(layers_of(cache)):
        longer.update(keys, values, number)
    return longer


def padded_mask(mask: torch.Tensor, cache: Cache) -> torch.Tensor:
    """`mask` (rows, tokens), extended over the spare room. ALiBi models size their bias by it."""
    if not isinstance(cache, StaticCache):
        return mask
    return pad(mask, (0, cache.get_max_length() - mask.shape[1]))
