"""TRL's DPOTrainer on sampled token ids, with observations outside the loss and outside the reference's log-ratio."""

from typing import Any

import torch
from trl import DPOTrainer
from trl.trainer.dpo_trainer import DataCollatorForPreference


class MaskingCollator(DataCollatorForPreference):
    def torch_call(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        batch: dict[str, Any] = super().torch_call(examples)
        rows = [(example, side) for side in ("chosen_mask", "rejected_mask") for example in examples]
        for row, (example, side) in enumerate(rows):
            start = len(example["prompt_ids"])
            batch["completion_mask"][row, start : start + len(example[side])] = torch.tensor(example[side])
        return batch


class PairTrainer(DPOTrainer):
    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset
