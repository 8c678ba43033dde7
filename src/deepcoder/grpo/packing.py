"""Lays rollouts out as a tree in one row, so that a prefix they share is computed once."""

from collections.abc import Iterable, Sequence

import torch

IGNORED = -100
# The tree's attention mask is dense, so past this size separate rows are cheaper.
MAX_PACKED_TOKENS = 4096


class Tree:
    """A node is one position of a sequence together with the token that it must predict."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[int, int, int], int] = {}  # parent, token, next token
        self.paths: list[list[int]] = []

    def __len__(self) -> int:
        return len(self._nodes)

    def add(self, tokens: Sequence[int]) -> None:
        path, node = [], -1
        for token, following in zip(tokens, tokens[1:], strict=False):  # noqa: RUF007
            node = self._nodes.setdefault((node, token, following), len(self._nodes))
            path.append(node)
        self.paths.append(path)

    def inputs(self, scored: Iterable[int], device: torch.device) -> dict[str, torch.Tensor]:
        """Arguments for a model with TRL's fused head. `scored` counts the last tokens to score of each sequence."""
        positions, labels = [0] * len(self), torch.full((len(self),), IGNORED)
        following = torch.tensor([key[2] for key in self._nodes])
        sees = torch.eye(len(self), dtype=torch.bool)
        for node, (parent, _, _) in enumerate(self._nodes):
            if parent >= 0:
                positions[node] = positions[parent] + 1
                sees[node] |= sees[parent]
        for path, count in zip(self.paths, scored, strict=True):
            labels[path[len(path) - count :]] = following[path[len(path) - count :]]
        return {
            "input_ids": torch.tensor([[key[1] for key in self._nodes]], device=device),
            "position_ids": torch.tensor([positions], device=device),
            "attention_mask": sees[None, None].to(device),
            "shift_labels": labels[None].to(device),
        }


def micro_batches(sequences: Sequence[Sequence[int]], limit: int, packed: bool) -> list[list[int]]:
    """Indices of sequences, in batches that cost about `limit` tokens at most. A longer sequence goes alone."""
    # Sorted, sequences that share a prefix are neighbours; padded batches want equal lengths instead.
    order = sorted(range(len(sequences)), key=lambda i: tuple(sequences[i]) if packed else (len(sequences[i]),))
    batches: list[list[int]] = []
    tree = Tree()
    for index in order:
        if packed:
            tree.add(sequences[index])
        if not batches or (len(tree) if packed else (len(batches[-1]) + 1) * len(sequences[index])) > limit:
            batches.append([])
            tree = Tree()
            if packed:
                tree.add(sequences[index])
        batches[-1].append(index)
    return batches
