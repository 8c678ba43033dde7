"""TRL's GRPOTrainer, fed with our rollouts. The loss, the optimizer loop and vLLM's weight sync stay TRL's.

The gradient is the stock trainer's, for less work: rollouts whose advantage is 0 get no forward or backward pass,
shared prefixes get one, and our own sampler's log-probabilities are not computed again. It departs from stock TRL in
one way: a group is never split between optimizer steps.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from trl import GRPOTrainer

from deepcoder.records import Tokens
from deepcoder.rollout.probe import attention_span
from deepcoder.training.packing import MAX_PACKED_TOKENS, micro_batches, pack_trainer

Rollouts = list[tuple[Tokens, float]]  # with the advantages that the loss uses
Batch = dict[str, Any]
_FILLER = Tokens((0,), (0,), mask=(0,), logprobs=(0.0,)), 0.0


@dataclass(frozen=True)
class Collected:
    """One generation batch, the same on every rank."""

    groups: list[Rollouts]
    metrics: dict[str, float]


class RolloutTrainer(GRPOTrainer):
    def __init__(
        self, model: Any, args: Any, collect: Callable[[int], Collected], token_limit: int, **options: Any
    ) -> None:
        self.span = attention_span(model)
        self.collect, self.token_limit = collect, token_limit
        # Problems are chosen at generation time, so the dataset only makes the loop turn.
        turns = Dataset.from_dict({"prompt": [""] * args.generation_batch_size})
        super().__init__(model, self._rewards_come_with_rollouts, args, turns, **options)
        self.packs = token_limit <= MAX_PACKED_TOKENS and pack_trainer(self, self.temperature)
        self._updates: list[list[tuple[Batch, float]]] = []

    @staticmethod
    def _rewards_come_with_rollouts(**_: Any) -> list[float]:
        raise RuntimeError("TRL scored completions itself; its version does not match this trainer")

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any) -> torch.Tensor:
        step, update = divmod(self.state.global_step, self.args.steps_per_generation)
        if update == 0:
            model.eval()
            self._plan(self.collect(step + 1))
        model.train()
        total = torch.zeros((), device=self.accelerator.device)
        batches = self._updates[update]
        for number, (batch, weight) in enumerate(batches, 1):
            syncing = number == len(batches) or self.is_fsdp_enabled
            with nullcontext() if syncing else self.accelerator.no_sync(model):
                loss = self.compute_loss(model, batch) * weight
                self.accelerator.backward(loss)
            total += loss.detach()
        if not batches:  # a zero gradient still moves Adam's state, as it does in the stock trainer
            for parameter in model.parameters():
                parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
        return total

    def _plan(self, collected: Collected) -> None:
        for name, value in collected.metrics.items():
            self._metrics["train"][name].append(value)
        count, ranks = self.args.steps_per_generation, self.accelerator.num_processes
        tokens = sum(sum(rollout.mask) for group in collected.groups for rollout, _ in group)
        self._updates = []
        for update in range(count):
            rollouts = [rollout for group in collected.groups[update::count] for rollout in group]
            live = [
                (rollout, advantage)
                for rollout, advantage in rollouts
                if rollout.completion and (advantage or self.beta)
            ]
            sequences = [rollout.prompt + rollout.completion for rollout, _ in live]
            packed = self.packs and not (self.span and any(len(sequence) > self.span for sequence in sequences))
            shares = [[live[i] for i in batch] for batch in micro_batches(sequences, self.token_limit, packed)]
            planned = []
            for start in range(0, len(shares), ranks):
                # Each pass takes part in collectives, so all ranks need as many passes, of as many rows.
                together = shares[start : start + ranks]
                share = [*together, *[[]] * ranks][self.accelerator.process_index]
                share = share + [_FILLER] * (max(map(len, together)) - len(share))
                # TRL divides a token-level loss by the count of all tokens, but the others by this batch's rows.
                weight = 1.0 if self.loss_type == "dapo" else len(share) * ranks / len(rollouts)
                planned.append((self._batch(share, tokens, stale=update > 0), weight))
            self._updates.append(planned)

    def _batch(self, rollouts: Rollouts, tokens: int, stale: bool) -> Batch:
        device = self.accelerator.device

        def padded(rows: list[Any], side: str = "right") -> torch.Tensor:
            return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_side=side).to(device)

        episodes = [episode for episode, _ in rollouts]
        batch = {
            "prompt_ids": padded([episode.prompt for episode in episodes], "left"),
            "prompt_mask": padded([[1] * len(episode.prompt) for episode in episodes], "left"),
            "completion_ids": padded([episode.completion for episode in episodes]),
            "completion_mask": padded([[1] * len(episode.completion) for episode in episodes]),
            "tool_mask": padded([episode.mask for episode in episodes]),
            "sampling_per_token_logps": padded([episode.logprobs for episode in episodes]),
            "advantages": torch.tensor([advantage for _, advantage in rollouts], device=device),
            "num_items_in_batch": torch.tensor(tokens, device=device),
        }
        if stale:  # the weights will have moved by the time this batch is used
            own_sampler = not self.use_vllm  # so these very weights sampled, and in the trainer's precision
            batch["old_per_token_logps"] = (
                batch["sampling_per_token_logps"] if own_sampler else self._scored(self.model, batch)
            )
        if self.beta:
            with nullcontext() if self.ref_model else self.accelerator.unwrap_model(self.model).disable_adapter():
                batch["ref_per_token_logps"] = self._scored(self.ref_model or self.model, batch)
        return batch

    @torch.no_grad()
    def _scored(self, model: Any, batch: Batch) -> torch.Tensor:
        ids, mask = (torch.cat([batch[f"prompt_{part}"], batch[f"completion_{part}"]], 1) for part in ("ids", "mask"))
        logps: torch.Tensor = self._get_per_token_logps_and_entropies(
            model, ids, mask, batch["completion_ids"].shape[1]
        )[0]
        return logps
