"""The named variants of GRPO."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from deepcoder.config import GrpoConfig
from deepcoder.curriculum.advantages import EPSILON, deviation
from deepcoder.records import Trajectory


@dataclass(frozen=True)
class Recipe:
    loss_type: Literal["dapo", "grpo", "dr_grpo"]  # TRL's names: mean over tokens, over replies, or by a constant
    scale: Literal["group", "batch", "none"] = "group"
    clip_low: float = 0.2
    clip_high: float = 0.2
    beta: float = 0.0
    filter_overlong: bool = False
    dynamic_sampling: bool = False

    def loss_advantages(self, groups: Sequence[Sequence[Trajectory]]) -> list[list[float]]:
        """The stored advantages, which are scaled by group, rescaled as this recipe's loss wants them."""
        if self.scale == "group":
            return [[rollout.advantage or 0.0 for rollout in group] for group in groups]
        divisor = deviation([r for group in groups for r in group]) + EPSILON if self.scale == "batch" else 1.0
        return [[(r.advantage or 0.0) * (deviation(group) + EPSILON) / divisor for r in group] for group in groups]


RECIPES = {
    "grpo+": Recipe("dapo", clip_high=0.28, filter_overlong=True),
    "grpo": Recipe("grpo", beta=0.04),
    "dapo": Recipe("dapo", clip_high=0.28, filter_overlong=True, dynamic_sampling=True),
    "dr-grpo": Recipe("dr_grpo", scale="none"),
    "lite-ppo": Recipe("dapo", scale="batch"),
}


def recipe_for(settings: GrpoConfig) -> Recipe:
    changes = settings.model_dump(include={"clip_low", "clip_high", "beta"}, exclude_none=True)
    return replace(RECIPES[settings.recipe], **changes)
