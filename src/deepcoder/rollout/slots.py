"""A key-value cache with a slot for each sequence, and the attention that reads it.

One forward pass takes a single packed row: the next token of every running sequence, then the prompts being admitted.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

_NAME = "deepcoder_slots"


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


class Slots:
    def __init__(self) -> None:
        self.layers: dict[int, list[torch.Tensor]] = {}  # keys and values: slot, head, position, channel

    def plan(self, positions: list[int], prefills: list[tuple[int, int]], device: torch.device) -> None:
        """Running sequences fill the first slots, and write at `positions`. Prefills follow, each with its span."""
        self.running, self.prefills = len(positions), prefills
        self.rows = self.running + len(prefills)
        self.width = max(positions, default=-1) + 1
        self.length = max([self.width, *(end for _, end in prefills)])
        self.index = torch.arange(self.running, device=device)
        self.positions = torch.tensor(positions, dtype=torch.long, device=device)
        columns = torch.arange(self.length, device=device)
        self.mask = (columns[: self.width] <= self.positions[:, None])[:, None, None]
        self.prefill_masks = [columns[:end] <= columns[start:end, None] for start, end in prefills]

    def copy(self, moves: list[tuple[int, int, int]]) -> None:
        """Each move copies the first positions of one slot to another, in order."""
        for pair in self.layers.values() if moves else ():
            self._reserve(pair, max(target for _, target, _ in moves) + 1, 0)
            for cache in pair:
                for source, target, length in moves:
                    cache[target, :, :length] = cache[source, :, :length]

    def _reserve(self, pair: list[torch.Tensor], rows: int, length: int) -> None:
        for place, old in enumerate(pair):
            had_rows, heads, had_length, channels = old.shape
            if rows > had_rows or length > had_length:
                size = max(had_rows, _round_up(rows, 16)), heads, max(had_length, _round_up(length, 64)), channels
                pair[place] = old.new_zeros(size)
                pair[place][:had_rows, :, :had_length] = old

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        query, key, value = query[0], key[0].to(value.dtype), value[0]  # head, token, channel
        query, count = query.to(value.dtype), self.running
        pair = self.layers.setdefault(layer, [new.new_zeros(0, new.shape[0], 0, new.shape[2]) for new in (key, value)])
        self._reserve(pair, self.rows, self.length)
        outputs = []
        if count:
            for cache, new in zip(pair, (key, value), strict=True):
                cache[self.index, :, self.positions] = new[:, :count].transpose(0, 1)
            # Query heads that share a key head stand in for positions, so the cache is read once and never repeated.
            grouped = query[:, :count].transpose(0, 1).reshape(count, key.shape[0], -1, query.shape[2])
            keys, values = (cache[:count, :, : self.width] for cache in pair)
            attended = scaled_dot_product_attention(grouped, keys, values, self.mask, scale=scale)
            outputs.append(attended.reshape(count, query.shape[0], -1))
        offset = count
        for slot, ((start, end), mask) in enumerate(zip(self.prefills, self.prefill_masks, strict=True), count):
            span = slice(offset, offset := offset + end - start)
            for cache, new in zip(pair, (key, value), strict=True):
                cache[slot, :, start:end] = new[:, span]
            keys, values = (cache[slot : slot + 1, :, :end] for cache in pair)
            attended = scaled_dot_product_attention(
                query[None, :, span], keys, values, mask, scale=scale, enable_gqa=True
            )
            outputs.append(attended[0].transpose(0, 1))
        return torch.cat(outputs)[None]


def _attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    return options["slots"].attend(module.layer_idx, query, key, value, options.get("scaling")), None


AttentionInterface.register(_NAME, _attention)


@contextmanager
def slot_attention(model: Any) -> Iterator[None]:
    before, model.config._attn_implementation = model.config._attn_implementation, _NAME
    try:
        yield
    finally:
        model.config._attn_implementation = before
