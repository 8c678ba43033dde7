"""Reads coding problems in the shapes people have, and audits them."""

from deepcoder.problems.grading import JudgeReward, load_suite

__all__ = ["JudgeReward", "load_suite"]
