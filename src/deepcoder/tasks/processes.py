"""Starts a stage's child processes, passes their progress on, and ends them if they stall."""

import errno
import json
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from deepcoder import progress
from deepcoder.errors import DISK_FULL, DeepcoderError
from deepcoder.stores.files import read_json, write_json
from deepcoder.stores.job import Job
from deepcoder.stores.workspace import Workspace
from deepcoder.tasks import launch, warm
from deepcoder.tasks.identity import STAGES, implementation
from deepcoder.tasks.keeper import kept

ANNOUNCEMENT = "launch.json"


class StageCrashed(DeepcoderError):
    """A failure that may not happen twice."""


def job_file(job: Job) -> Path:
    path = job.work / f"job-{job.share[0] if job.share else 'all'}.pickle"
    for suffix in (".events", ".result", ".error"):
        path.with_suffix(suffix).unlink(missing_ok=True)
    path.write_bytes(pickle.dumps((job, sys.path)))
    return path


def follow(job: Job, files: Sequence[Path], log: Path, over: Callable[[], bool], cutoff: float | None) -> None:
    """Relay the children's events until `over()`."""
    read = dict.fromkeys((file.with_suffix(".events") for file in files), 0)
    patience, heard, logged = job.config.nightly.stall_minutes * 60, time.monotonic(), 0
    while True:
        ended = over()
        for path in filter(Path.exists, read):
            with path.open("rb") as events:
                events.seek(read[path])
                for line in (line for line in events if line.endswith(b"\n")):
                    read[path], heard = read[path] + len(line), time.monotonic()
                    progress.emit(progress.Event(**json.loads(line)))
        if implementation(job) and logged != (logged := log.stat().st_size):  # a user's stage reports by printing
            heard = time.monotonic()
        if ended:
            return
        if time.monotonic() - heard > patience:
            raise DeepcoderError(
                f"{job.stage} made no progress for {patience / 60:g} minutes and was ended; see {log}, or raise "
                "nightly.stall_minutes"
            )
        if cutoff and time.time() > cutoff:
            raise DeepcoderError(
                f"{job.stage} ran past the time budget and was ended; run again, or raise nightly.budget_minutes"
            )
        time.sleep(0.1)


def outcome(job: Job, file: Path, status: int, log: Path) -> dict[str, Any]:
    if status == 0:
        summary: dict[str, Any] = read_json(file.with_suffix(".result"))
        return summary
    if status == errno.ENOSPC:
        raise DeepcoderError(DISK_FULL)
    killed = "its process was killed, perhaps for lack of memory" if status == 137 else f"exit status {status}"
    error = read_json(file.with_suffix(".error"), {"message": killed, "known": False})
    if error["known"]:
        raise DeepcoderError(error["message"])
    raise StageCrashed(f"{job.stage} failed ({error['message']}); see {log}")


def _run_together(jobs: Sequence[Job], log: Path, cutoff: float | None) -> dict[str, Any]:
    first, files = jobs[0], [job_file(job) for job in jobs]
    compute = first.config.compute
    spread = STAGES[first.stage].trains and launch.distributed(compute) and not implementation(first)
    with ExitStack() as stack:
        if spread and compute.machines > 1:
            announcement = first.workspace.root / ANNOUNCEMENT
            write_json(announcement, {"job": str(files[0]), "at": time.time()})
            stack.callback(announcement.unlink)
        children: list[Any] = []
        for replica, file in enumerate(files):
            variables = launch.variables(compute, None if spread or implementation(first) else replica)
            if warm.available() and not (launch.distributed(compute) or compute.generator == "vllm"):
                start: Any = warm.forked(file, log, variables)
            else:
                start = kept(launch.command(file, compute if spread else None), log, variables)
            children.append(stack.enter_context(start))

        def over() -> bool:
            statuses = [child.poll() for child in children]
            return any(statuses) or None not in statuses

        follow(first, files, log, over, cutoff)
        file, child = max(zip(files, children, strict=True), key=lambda pair: bool(pair[1].returncode))
        return outcome(first, file, child.returncode, log)


def run_in_children(job: Job, log: Path, cutoff: float | None) -> dict[str, Any]:
    """A sharded stage runs as replicas first. One last process then finds every shard done, and sums up."""
    compute = job.config.compute
    log.touch()
    remote = "url" in job.arguments or (job.stage == "sweep" and job.config.sweep.base_url)
    if STAGES[job.stage].sharded and not implementation(job):
        shares = [replace(job, share=(replica, compute.processes)) for replica in range(compute.processes)]
        if compute.ray_address:
            from deepcoder.tasks.cluster import run_on_ray

            run_on_ray(shares, log, cutoff)
        elif len(shares) > 1 and not remote:
            _run_together(shares, log, cutoff)
    return _run_together([job], log, cutoff)


def join(workspace: Workspace, machine: int) -> None:
    """On a further machine: take part in each training stage that the first one announces."""
    handled = None
    while True:
        announced = read_json(workspace.root / ANNOUNCEMENT)
        if announced and announced != handled and workspace.busy():
            handled, file = announced, Path(announced["job"])
            job, _ = pickle.loads(file.read_bytes())
            progress.say(f"joining {job.stage} of {job.run}")
            compute, log = job.config.compute, workspace.root / "runs" / job.run / f"machine-{machine}.log"
            with kept(launch.command(file, compute, machine), log, launch.variables(compute, None)) as child:
                while child.poll() is None and read_json(workspace.root / ANNOUNCEMENT) == handled:
                    time.sleep(1)
        time.sleep(1)
