"""The grpo stage. At each step: draw problems, play them, store them, and tell the curriculum."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from trl import GRPOConfig

from deepcoder import progress
from deepcoder.curriculum.advantages import has_signal, with_advantages
from deepcoder.curriculum.ucb import Curriculum
from deepcoder.grpo import health, validation
from deepcoder.grpo.recipes import recipe_for
from deepcoder.grpo.sampler import Sampler, vllm_arguments
from deepcoder.grpo.trainer import Collected, RolloutTrainer
from deepcoder.judge import Judge
from deepcoder.records import Trajectory, derive_seed
from deepcoder.rollout.chat import Chat
from deepcoder.rollout.episodes import Episodes, Group
from deepcoder.rollout.generator import Sampling
from deepcoder.rollout.models import context_limit
from deepcoder.rollout.shards import scoring_sampling
from deepcoder.rollout.sweep import STATE, saved_curriculum
from deepcoder.stores.files import write_json
from deepcoder.stores.job import Job
from deepcoder.training.arguments import trainer_arguments, world_size
from deepcoder.training.checks import check_judge
from deepcoder.training.session import Hooks, Session
from deepcoder.training.weights import model_arguments

DYNAMIC_ROUNDS = 4


def trl_config(job: Job) -> GRPOConfig:
    config, settings, recipe = job.config, job.config.grpo, recipe_for(job.config.grpo)
    longest = max(settings.reply_limit(step, config.sampling.max_tokens) for step in range(1, settings.steps + 1))
    validated = scoring_sampling(config).max_tokens if settings.validate_steps else 0
    context = context_limit(job.model_path, config.prompt.max_tokens + config.episode.tokens(max(longest, validated)))
    return GRPOConfig(
        **trainer_arguments(job, settings, settings.updates),
        **vllm_arguments(config, context),
        max_steps=settings.steps * settings.updates,
        steps_per_generation=settings.updates,
        per_device_train_batch_size=-(-settings.prompts // settings.updates // world_size(job)) * settings.samples,
        num_generations=settings.samples,
        max_completion_length=longest,
        temperature=config.sampling.temperature,
        loss_type=recipe.loss_type,
        epsilon=recipe.clip_low,
        epsilon_high=recipe.clip_high,
        beta=recipe.beta,
        lr_scheduler_type=settings.schedule,
        disable_dropout=True,
        ignore_data_skip=True,
    )


class Loop(Hooks):
    """Every rank holds the same curriculum: all draw from one seed, and all see every rollout."""

    def __init__(self, job: Job, judge: Judge) -> None:
        self.job, self.settings, self.recipe = job, job.config.grpo, recipe_for(job.config.grpo)
        chat = Chat(job.config, job.model_path)
        self.session = Session(job, chat, self.settings.updates, hooks=self)
        saved = self.session.saved
        self.curriculum = saved_curriculum(job, "curriculum")
        if "curriculum" in saved:
            self.curriculum = Curriculum(job.config.curriculum, job.problems(), saved["curriculum"])
        self.history: list[dict[str, float]] = saved.get("history", [])
        self.warned: set[str] = set()
        self.trainer = RolloutTrainer(
            args=trl_config(job),
            **model_arguments(job, self.settings),
            collect=self.collect,
            token_limit=self.settings.micro_batch_tokens,
            processing_class=chat.tokenizer,
        )
        self.main: bool = self.trainer.accelerator.is_main_process
        self.sampler = Sampler(self.trainer, chat.stops, job.config)
        self.episodes = Episodes(chat, self.sampler.generator, judge, job.workspace.suites, self.settings.longest_tests)
        on_all_tests = Episodes(chat, self.sampler.generator, judge, job.workspace.suites)
        self.validation = validation.Validation(
            job, self.trainer, self.sampler, on_all_tests, saved.get("validation", {})
        )

    def state(self) -> dict[str, Any]:
        return {"curriculum": self.curriculum.state(), "history": self.history, "validation": self.validation.scores}

    def after_step(self, step: int, is_last: bool) -> dict[str, float]:
        return {validation.METRIC: self.validation.run(step)} if self.validation.is_due(step, is_last) else {}

    def after_checkpoint(self) -> None:
        self.validation.remove_beaten()

    def best_weights(self) -> tuple[int, Path] | None:
        step = self.validation.best_step
        return None if step is None else (step, self.validation.folder(step))

    def collect(self, step: int) -> Collected:
        arms = self.curriculum.arms()
        groups: list[Group] = []
        results: list[list[Trajectory]] = []
        with self.sampler.current():
            for _ in range(DYNAMIC_ROUNDS if self.recipe.dynamic_sampling else 1):
                drawn = self._draw(step, len(groups))
                played = self._play(step, drawn)
                self.curriculum.observe(rollout for result in played for rollout in result)
                groups, results = groups + drawn, results + played
                signal = [result for result in results if has_signal(result)]
                if len(signal) >= self.settings.prompts:
                    break
        checkpoint = self.job.checkpoint.id if step == 1 else f"{self.job.id}@{step - 1}"
        rows = self.episodes.rows(groups, results, checkpoint)
        if self.main:
            self.job.record("trajectories", step, rows)
            self.job.record("curriculum", step, map(asdict, arms))
        metrics = self._watch(health.batch_metrics(results))
        trained = signal[: self.settings.prompts] if self.recipe.dynamic_sampling else results
        weighted = zip(trained, self.recipe.loss_advantages(trained), strict=True)
        return Collected(
            [
                [(r.tokens, a) for r, a in zip(*pair, strict=True) if r.tokens and r.reward is not None]
                for pair in weighted
            ],
            metrics,
        )

    def _draw(self, step: int, first_number: int) -> list[Group]:
        seed, samples = derive_seed(self.job.config.seed, "grpo", step, first_number), self.settings.samples
        first_samples = self.settings.first_samples or samples
        problems = self.curriculum.choose(self.settings.prompts, seed, samples)
        stops = self.curriculum.early_stops(problems, first_samples, samples)
        groups = []
        for number, (problem, stop) in enumerate(zip(problems, stops, strict=True), first_number):
            name, distribution = f"{self.job.id}-{step:05d}-{number:04d}", self.curriculum.distribution(problem)
            groups.append(Group(name, problem, distribution, samples, derive_seed(seed, number), first_samples, stop))
        return groups

    def _play(self, step: int, groups: list[Group]) -> list[list[Trajectory]]:
        usual = self.job.config.sampling
        sampling = Sampling(self.settings.reply_limit(step, usual.max_tokens), usual.temperature)
        played = self.sampler.play(self.episodes, groups, sampling, lambda _: self.session.report(self.trainer.state))
        return [with_advantages(result, self.recipe.filter_overlong) for result in played]

    def _watch(self, metrics: dict[str, float]) -> dict[str, float]:
        latest: dict[str, float] = next(iter(self.trainer.state.log_history[-1:]), {})
        self.history.append(metrics | {health.MISMATCH: latest.get(health.MISMATCH) or 0.0})
        alarms = health.alarms(self.history)
        for name in sorted(alarms.keys() - self.warned) if self.main else ():
            progress.say(f"warning: at GRPO step {len(self.history)}, {alarms[name]}")
        self.warned |= alarms.keys()
        if health.stalled(self.history, self.settings.patience):
            self.session.stop_reason = f"no group carried any signal for {self.settings.patience} steps"
        return metrics | {f"warning/{name}": 1.0 for name in alarms}


def grpo(job: Job) -> dict[str, Any]:
    if not job.problems():
        return {"note": "no training problems, so its input passes on"}
    with Judge(job.config.judge) as judge:
        check_judge(job, judge)
        loop = Loop(job, judge)
        note = loop.session.train(loop.trainer)
    if loop.main:
        write_json(job.out / STATE, loop.curriculum.state())
    return {"note": note, "checkpoints_compared": max(1, len(loop.validation.scores))}
