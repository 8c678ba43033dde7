"""Joins the prepare stage to the configured model's tokenizer."""

from typing import Any

from deepcoder.problems.prepare import prepare
from deepcoder.rollout.chat import Chat
from deepcoder.stores.job import Job


def run(job: Job) -> dict[str, Any]:
    chat = Chat(job.config, job.model_path)
    summary = prepare(job, lambda statement: len(chat.prompt(chat.opening(statement))))
    kept = summary["kept"]
    return summary | {
        "note": f"kept {kept['train']} train, {kept['validation']} validation and {kept['test']} test problems"
    }
