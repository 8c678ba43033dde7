"""The judge: a pool of sandbox workers, with retries and a memory of recent verdicts."""

import os
import resource
import sys
import threading
import weakref
from collections import OrderedDict
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from deepcoder.config import JudgeConfig
from deepcoder.errors import DeepcoderError, SandboxError
from deepcoder.judge import maths, notation, predictions, repository
from deepcoder.judge.container import DockerSandbox
from deepcoder.judge.extract import extract_program
from deepcoder.judge.interpreter import packages_key
from deepcoder.judge.languages import LANGUAGES
from deepcoder.judge.native import NativeSandbox
from deepcoder.judge.sandbox import Sandbox, Worker
from deepcoder.judge.splicing import Unusable
from deepcoder.records import SCRIPTED, Case, Kind, Suite, Verdict, digest

VERSION = 4  # raise it when a change can alter a verdict
ATTEMPTS = 3
REMEMBERED = 2048
_SUITE_FIELDS = (
    "kind", "names", "setup", "preamble", "checker", "decimals", "ignore_case", "integer_keys", "tolerance",
    "any_order", "own_imports", "modules", "shared",
)  # fmt: skip


def judge_version(config: JudgeConfig) -> str:
    """Everything that decides a verdict, as the store records it."""
    limits = f"{config.cpu_seconds:g}s/{config.memory_mib}MiB/{config.output_mib}MiB"
    return "/".join(filter(None, (str(VERSION), limits, config.reward, packages_key(config))))


def _first_sandbox(sandboxes: list[Sandbox]) -> tuple[Sandbox, Worker]:
    reasons = []
    for sandbox in sandboxes:
        try:
            return sandbox, sandbox.start()
        except SandboxError as error:
            reasons.append(f"{sandbox.name}: {error}")
    names = {sandbox.name for sandbox in sandboxes}
    remedies = {"native": "use Linux 5.13 or later with Landlock on", "docker": "install and start Docker"}
    remedy = ", or ".join(text for name, text in remedies.items() if name in names)
    raise DeepcoderError(f"no sandbox to run model code in ({'; '.join(reasons)}); {remedy}")


def _workers_that_fit() -> int:
    """Each worker holds two of this process's files open, and the rest of the process needs some too."""
    return max(1, (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 48) // 4)


def _sought(kind: Kind) -> str:
    if kind in LANGUAGES:
        return f"{LANGUAGES[kind].title} block"
    return {"patch": "diff or file", "prediction": "prediction"}.get(kind, "Python block")


def _known(verdict: Verdict) -> Future[Verdict]:
    done: Future[Verdict] = Future()
    done.set_result(verdict)
    return done


def _close_all(workers: set[Worker]) -> None:
    while workers:
        workers.pop().close()


class Judge:
    """Judges replies in a sandbox. Safe to share between threads. Close it, or use it in a `with` block."""

    def __init__(self, config: JudgeConfig | None = None, *, _sandbox: Sandbox | None = None) -> None:
        self.config = config = config or JudgeConfig()
        known: list[Sandbox] = [NativeSandbox(config), DockerSandbox(config)]
        allowed = [_sandbox] if _sandbox else [each for each in known if config.sandbox in ("auto", each.name)]
        self._sandbox, first = _first_sandbox(allowed)
        self._version = judge_version(config)  # only now is a base image sure to have been pulled
        self._protections = first.protections
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        self.workers = config.workers or min(cores, 32)
        self.workers = min(self.workers, _workers_that_fit())
        self._alive, self._idle = {first}, [first]
        self._threads = ThreadPoolExecutor(self.workers, "judge")
        self._recent: OrderedDict[str, Future[Verdict]] = OrderedDict()
        self._lock = threading.Lock()
        self._closed = False
        self._finalizer = weakref.finalize(self, _close_all, self._alive)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._finalizer()
        self._threads.shutdown()
        _close_all(self._alive)

    def grade(self, suite: Suite, reply: str, reasoning_opened: bool = False) -> Verdict:
        """The verdict on a model's reply."""
        return self.submit(suite, reply, reasoning_opened).result()

    def submit(self, suite: Suite, reply: str, reasoning_opened: bool = False) -> Future[Verdict]:
        """Like `grade`, without waiting. Set `reasoning_opened` if the prompt ended inside `<think>`."""
        if suite.kind == "answer":
            found, sought = maths.final_answer(reply, reasoning_opened), "boxed answer"
        else:
            found, sought = extract_program(reply, reasoning_opened, suite), _sought(suite.kind)
        if found is not None:
            return self.submit_program(suite, found)
        return _known(Verdict("no_code", 0.0, f"no finished {sought} after the reasoning"))

    def submit_program(self, suite: Suite, code: str) -> Future[Verdict]:
        """Judge bare source code or, for a maths problem, a bare value. Identical ones for a suite are judged once."""
        return self._submit_once(suite, code, self.config.reward == "fraction")

    def _submit_once(self, suite: Suite, code: str, as_fraction: bool) -> Future[Verdict]:
        if not suite.cases:
            raise DeepcoderError("a problem without tests cannot be judged")
        if suite.kind == "rubric":
            raise DeepcoderError(
                "a problem with a rubric has no tests to run; a model scores it (see docs/episodes.md)"
            )
        if suite.damaged:  # the same function, reached from another bug or by another edit, is not judged again
            try:
                suite, code = repository.after_editing(suite, code)
            except Unusable as reply:
                return _known(Verdict(reply.status, 0.0, reply.message[:200], shared=True))
        key = digest(suite.key, code, as_fraction)
        with self._lock:
            known = self._recent.get(key)
            if known is None or (known.done() and (known.cancelled() or known.result().status == "sandbox_error")):
                if suite.kind == "answer":
                    known = self._threads.submit(self._check_answer, suite, code)
                elif suite.kind == "prediction":
                    known = self._threads.submit(self._check_prediction, suite, code)
                elif suite.kind == "patch":
                    known = self._threads.submit(self._judge_patch, suite, code, as_fraction)
                elif suite.project:
                    known = self._threads.submit(self._judge_change, suite, code, as_fraction)
                else:
                    known = self._threads.submit(self._judge, suite, code, as_fraction=as_fraction)
                self._recent[key] = known
            self._recent.move_to_end(key)
            if len(self._recent) > REMEMBERED:
                self._recent.popitem(last=False)
        return known

    def execute(self, code: str) -> Future[Verdict]:
        """Run a script with no input. The verdict's `output` is what it printed, or its traceback."""
        return self._execute_for(self.config.cpu_seconds, code)

    def _execute_for(self, cpu_seconds: float, code: str) -> Future[Verdict]:
        """For a script of ours that does far more work than one test."""
        no_input = Suite("stdin", (Case(""),))
        return self._threads.submit(self._judge, no_input, code, compare=False, cpu_seconds=cpu_seconds)

    def _fault_of(self, suite: Suite, is_proven: bool) -> str | None:
        """Why the suite could pass no reply, if running it without one shows that."""
        if suite.kind == "answer":
            verdict = self.submit_program(suite, suite.cases[0].output).result()
            return "math-verify cannot read the answer" if verdict.reward == 0 else None
        if suite.kind == "patch":
            verdict = self._threads.submit(self._judge_change, suite, None, False).result()
            return repository.fault_in(verdict, is_proven)
        if suite.kind not in SCRIPTED:
            return None
        verdict = self._threads.submit(self._judge, suite, None).result()
        return verdict.message if verdict.status == "invalid" else None

    def _require(self, kind: Kind | None) -> None:
        """Stop if this kind of problem needs a compiler that does not work in the sandbox."""
        if kind not in LANGUAGES:
            return
        language = LANGUAGES[kind]
        verdict = self.submit_program(Suite(kind, (Case(""),)), language.empty_program).result()
        if verdict.status != "passed":
            where = "in the image that judge.base_image names" if self._sandbox.name == "docker" else "on the PATH"
            raise DeepcoderError(f"{language.title} problems need {language.tool} {where} ({verdict.message})")

    def _check_prediction(self, suite: Suite, prediction: str) -> Verdict:
        comparison = predictions.comparison(suite, prediction)
        if comparison is None:
            return Verdict("no_code", 0.0, f"the reply does not give the {suite.predict} as literals")
        return predictions.explained(self._judge(comparison, predictions.PROGRAM))

    def _judge_change(self, suite: Suite, code: str | None, as_fraction: bool, with_values: bool = False) -> Verdict:
        """`with_values` makes a failed `assert` show its values, for which pytest must rewrite each test file."""
        assert suite.project
        try:
            order = repository.order_to_judge(suite, code, self.config, as_fraction) | {"with_values": with_values}
            return repository.verdict_from(self._report(order, 50 * len(suite.cases)), suite, as_fraction)
        except Unusable as reply:
            return Verdict(reply.status, 0.0, reply.message[:200])
        except SandboxError as error:
            return Verdict("sandbox_error", None, str(error)[:200])

    def _judge_patch(self, suite: Suite, code: str, as_fraction: bool) -> Verdict:
        """A command or a test that is missing without the reply too is the problem's fault."""
        verdict = self._judge_change(suite, code, as_fraction)
        missing = repository.missing_in(verdict)
        if missing and missing == repository.missing_in(self._judge_change(suite, None, False)):
            return Verdict("invalid", None, missing)
        return verdict

    def _check_answer(self, suite: Suite, given: str) -> Verdict:
        is_same = notation.settled_as_text(suite.cases[0].output, given)
        if is_same is None:
            verdict = self._judge(maths.comparison(suite, given), maths.PROGRAM, for_maths=True)
        else:
            verdict = Verdict("passed", 1.0, tests_passed=1) if is_same else Verdict("wrong_answer", 0.0, failed_test=0)
        return maths.explained(verdict, suite, given)

    def _judge(
        self,
        suite: Suite,
        code: str | None,
        *,
        compare: bool = True,
        as_fraction: bool = False,
        for_maths: bool = False,
        cpu_seconds: float | None = None,
    ) -> Verdict:
        order: dict[str, Any] = {name: getattr(suite, name) for name in _SUITE_FIELDS}
        order["cases"] = [(case.input, case.output if compare else None) for case in suite.cases]
        order |= {"code": code, "all_tests": as_fraction, "for_maths": for_maths}
        order["cpu"] = cpu_seconds or self.config.cpu_seconds
        order["language"] = LANGUAGES[suite.kind].order() if suite.kind in LANGUAGES else None
        try:
            outcome = self._report(order, len(suite.cases) * (50 if suite.kind in SCRIPTED else 1))
        except SandboxError as error:
            return Verdict("sandbox_error", None, str(error)[:200])
        return self._verdict(outcome, as_fraction)

    def _report(self, order: dict[str, Any], limits: int) -> dict[str, Any]:
        """What a worker says of an order that may take so many time limits. A worker that fails is replaced."""
        # Only a worker that hangs meets this; a program meets its own limits long before.
        patience = (720 if order.get("language") else 120) + 20 * order["cpu"] * limits
        failure = SandboxError("the judge was closed")
        for attempt in range(ATTEMPTS):
            if self._closed:
                break
            try:
                return self._run(order, patience, fresh=attempt > 0)
            except SandboxError as error:
                failure = error
        raise failure

    def _verdict(self, outcome: dict[str, Any], as_fraction: bool) -> Verdict:
        share = outcome["tests_passed"] / max(1, outcome.pop("tests"))
        reward = share if as_fraction else float(outcome["status"] == "passed")
        for text in ("message", "output"):
            outcome[text] = outcome[text].encode(errors="replace").decode()
        return Verdict(reward=None if outcome["status"] == "invalid" else reward, **outcome)

    def _run(self, order: dict[str, Any], seconds: float, fresh: bool) -> dict[str, Any]:
        with self._lock:
            worker = self._idle.pop() if self._idle else None
        if worker and fresh:  # whatever killed one worker may have killed the idle ones too
            self._discard(worker)
        if fresh or not worker:
            self._alive.add(worker := self._sandbox.start())
        try:
            outcome = worker.run(order, seconds)
        except SandboxError:
            self._discard(worker)
            raise
        self._idle.append(worker)
        return outcome

    def _discard(self, worker: Worker) -> None:
        if not self._closed:
            self._alive.discard(worker)
            worker.close()
