"""TRL's SFTTrainer on token ids, with loss on the model's own tokens only."""

from collections.abc import Sequence
from typing import Any

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from deepcoder.job import Job
from deepcoder.records import Tokens
from deepcoder.training.arguments import offline_arguments
from deepcoder.training.packing import IGNORED, pack_trainer
from deepcoder.training.weights import build_trainer


def labelled(tokens: Tokens) -> dict[str, list[int]]:
    labels = [token if own else IGNORED for token, own in zip(tokens.completion, tokens.mask, strict=True)]
    return {"input_ids": [*tokens.prompt, *tokens.completion], "labels": [IGNORED] * len(tokens.prompt) + labels}


def sft_trainer(job: Job, tokenizer: Any, examples: Sequence[Tokens], shuffle: bool = True) -> Any:
    settings = job.config.sft
    arguments = SFTConfig(
        **offline_arguments(job, settings),
        train_sampling_strategy="random" if shuffle else "sequential",
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    dataset = Dataset.from_list(list(map(labelled, examples)))
    trainer = build_trainer(
        SFTTrainer, job, settings, args=arguments, train_dataset=dataset, processing_class=tokenizer
    )
    pack_trainer(trainer)
    return trainer
