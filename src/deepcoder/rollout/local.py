"""Generation with a transformers model, on a CPU, MPS or CUDA.

Samples share one row of the batch for as long as their tokens agree, a new prompt reuses the longest prefix already in
the cache, and a finished row gives up its place at once. Each sample draws from its own seed.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq
from typing import Any

import torch

from deepcoder.rollout.generator import Diverged, Generator, Reply, Request, Sampling
from deepcoder.rollout.linears import PackedLinears
from deepcoder.rollout.models import attends_to_everything
from deepcoder.rollout.slots import Slots, slot_attention

PREFILL_TOKENS = 512  # admitted in one pass, beyond its first prompt
CACHE_TOKENS = 768  # for each unit of the batch size
_NUCLEUS = 256


@dataclass
class Row:
    tokens: list[int]
    prompt_length: int
    sampling: Sampling
    samples: list[tuple[int, random.Random]]  # request keys, with their sources of randomness
    logprobs: list[float] = field(default_factory=list)


def draw(logits: torch.Tensor, sampling: Sampling, uniforms: list[float]) -> list[tuple[int, float]]:
    """A token and its log-probability for each uniform number."""
    probabilities = torch.softmax(logits.float() / (sampling.temperature or 1.0), -1)
    if not probabilities[0].isfinite():
        raise Diverged("the model's outputs are not finite; lower the learning rate, or check the weights")
    kept, order = probabilities, None
    if sampling.temperature == 0 or (sampling.top_p < 1 and probabilities.max() >= sampling.top_p):
        kept, order = probabilities.max(0, keepdim=True)
    elif sampling.top_p < 1:
        kept, order = probabilities.topk(min(_NUCLEUS, len(probabilities)))
        if kept.sum() < sampling.top_p:
            kept, order = probabilities.sort(descending=True)
        kept = kept[: int((kept.cumsum(0) < sampling.top_p).sum()) + 1]
    cumulative = kept.cumsum(0)
    points = torch.tensor(uniforms, device=logits.device).clamp(min=1e-30) * cumulative[-1]
    places = torch.searchsorted(cumulative, points)
    tokens = places if order is None else order[places]
    return list(zip(tokens.tolist(), probabilities[tokens].log().tolist(), strict=True))


def _common_length(first: list[int], second: list[int]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


class _Batching:
    """The queue and the sampling, whichever way the logits are computed."""

    takes_tokens = True

    def __init__(self, model: Any, stops: frozenset[int], batch_size: int) -> None:
        self.model, self.stops, self.batch_size = model, stops, batch_size
        self.context = getattr(model.config, "max_position_embeddings", None) or 1 << 30
        self.waiting: dict[tuple[tuple[int, ...], Sampling], Row] = {}
        self.rows: list[Row] = []
        self.finished: list[Reply] = []

    def submit(self, request: Request) -> None:
        if len(request.ids) >= self.context:
            self.finished.append(Reply(request.key, "length"))
            return
        new = Row(list(request.ids), len(request.ids), request.sampling, [])
        row = self.waiting.setdefault((request.ids, request.sampling), new)
        row.samples.append((request.key, random.Random(request.seed)))

    def fits(self, rows: list[Row]) -> bool:
        samples = sum(len(row.samples) for row in rows)
        longest = max(row.prompt_length + row.sampling.max_tokens for row in rows)
        within = samples <= 2 * self.batch_size and samples * longest <= self.batch_size * CACHE_TOKENS
        return len(rows) == 1 or (len(rows) <= self.batch_size and within)

    def advance(self, logits: torch.Tensor) -> list[tuple[int, Row]]:
        """Add a token to every sample. Returns the rows that go on, each with the number of the row it grew from."""
        continuing = []
        for number, row in enumerate(self.rows):
            branches = defaultdict(list)
            uniforms = [source.random() for _, source in row.samples]
            for sample, drawn in zip(row.samples, draw(logits[number], row.sampling, uniforms), strict=True):
                branches[drawn].append(sample)
            for (token, logprob), samples in branches.items():
                grown = Row([*row.tokens, token], row.prompt_length, row.sampling, samples, [*row.logprobs, logprob])
                if (
                    token in self.stops
                    or len(grown.logprobs) >= row.sampling.max_tokens
                    or len(grown.tokens) >= self.context
                ):
                    reason, ids = "stop" if token in self.stops else "length", tuple(grown.tokens[row.prompt_length :])
                    self.finished += [Reply(key, reason, ids, tuple(grown.logprobs)) for key, _ in samples]
                else:
                    continuing.append((number, grown))
        return continuing

    def forward(self) -> None:
        raise NotImplementedError

    def step(self) -> list[Reply]:
        if self.rows or self.waiting:
            with torch.no_grad():
                self.forward()
        finished, self.finished = self.finished, []
        return finished


class SharingGenerator(_Batching):
    def __init__(self, model: Any, stops: frozenset[int], batch_size: int) -> None:
        super().__init__(model, stops, batch_size)
        self.slots = Slots()
        self.linears: PackedLinears | None = None

    def _admit(self) -> list[tuple[int, int]]:
        running, moves = self.rows[:], []
        spans: list[tuple[int, int]] = []
        for key, row in list(self.waiting.items()):
            if spans and (not running or sum(end - start for start, end in spans) > PREFILL_TOKENS):
                break
            if not self.fits([*self.rows, row]):
                break
            shared = [_common_length(other.tokens[:-1], row.tokens[:-1]) for other in running]
            if start := max(shared, default=0):
                moves.append((shared.index(start), len(self.rows), start))
            spans.append((start, len(row.tokens)))
            self.rows.append(self.waiting.pop(key))
        self.slots.copy(moves)
        return spans

    def forward(self) -> None:
        self.linears = self.linears or PackedLinears(self.model)
        tokens = [row.tokens[-1] for row in self.rows]
        positions = [len(row.tokens) - 1 for row in self.rows]
        running, last = len(tokens), list(range(len(tokens)))
        spans, device = self._admit(), self.model.device
        self.slots.plan(positions, spans, device)
        for row, (start, end) in zip(self.rows[running:], spans, strict=True):
            tokens += row.tokens[start:]
            positions += range(start, end)
            last.append(len(tokens) - 1)
        with slot_attention(self.model), self.linears.installed():
            logits = self.model(
                input_ids=torch.tensor([tokens], device=device),
                position_ids=torch.tensor([positions], device=device),
                logits_to_keep=torch.tensor(last, device=device),
                use_cache=False,
                slots=self.slots,
            ).logits[0]
        self._place(self.advance(logits))

    def _place(self, continuing: list[tuple[int, Row]]) -> None:
        """Keep the rows in the first slots, moving as few as possible."""
        placed: dict[int, Row] = {}
        homeless = []
        for parent, row in continuing:
            if parent < len(continuing) and parent not in placed:
                placed[parent] = row
            else:
                homeless.append((parent, row))
        free = [slot for slot in range(len(continuing)) if slot not in placed]
        self.slots.copy(
            [(parent, slot, len(row.tokens) - 1) for slot, (parent, row) in zip(free, homeless, strict=True)]
        )
        placed |= {slot: row for slot, (_, row) in zip(free, homeless, strict=True)}
        self.rows = [placed[slot] for slot in range(len(continuing))]
        if not (self.rows or self.waiting):  # idle, so a trainer may now change the weights and want the memory
            self.slots, self.linears = Slots(), None


class WaveGenerator(_Batching):
    """For models with sliding windows or recurrent layers: their own cache, one padded batch after another."""

    def forward(self) -> None:
        device = self.model.device
        if self.rows:
            tokens = torch.tensor([row.tokens[-1:] for row in self.rows], device=device)
            self.mask: torch.Tensor = torch.cat([self.mask, torch.ones_like(tokens)], 1)
        else:
            for key, row in list(self.waiting.items()):
                if self.fits([*self.rows, row]):
                    self.rows.append(self.waiting.pop(key))
            width = max(len(row.tokens) for row in self.rows)
            tokens = torch.tensor([[-1] * (width - len(row.tokens)) + row.tokens for row in self.rows], device=device)
            tokens, self.mask, self.cache = tokens.clamp(min=0), (tokens >= 0).long(), None
        output = self.model(
            input_ids=tokens,
            attention_mask=self.mask,
            position_ids=(self.mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :],
            past_key_values=self.cache,
            use_cache=True,
            logits_to_keep=1,
        )
        continuing = self.advance(output.logits[:, -1])
        parents = torch.tensor([parent for parent, _ in continuing], dtype=torch.long, device=device)
        self.rows, self.mask, self.cache = [row for _, row in continuing], self.mask[parents], output.past_key_values
        output.past_key_values.reorder_cache(parents)


def transformers_generator(model: Any, stops: frozenset[int], batch_size: int) -> Generator:
    return (SharingGenerator if attends_to_everything(model) else WaveGenerator)(model, stops, batch_size)
