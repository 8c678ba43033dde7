"""Runs many episodes side by side. Each moves on as soon as its own wait, for a reply or a verdict, is over."""

from collections.abc import Callable
from collections.abc import Generator as Coroutine
from concurrent.futures import Future
from itertools import count
from queue import SimpleQueue
from typing import Any

from deepcoder.records import Trajectory, Verdict
from deepcoder.rollout.generator import Generator, Reply, Request

Episode = Coroutine[Request | Future[Verdict], Any, Trajectory]


class Scheduler:
    def __init__(self, generator: Generator) -> None:
        self.generator = generator
        self.generating = 0  # episodes that wait for a reply
        self._keys = count()
        self._running: dict[int, tuple[Episode, Callable[[Trajectory], None]]] = {}
        self._judged: SimpleQueue[tuple[int, Future[Verdict]]] = SimpleQueue()

    def start(self, make_episode: Callable[[int], Episode], on_finish: Callable[[Trajectory], None]) -> None:
        """`make_episode` gets the key that the episode's requests must carry."""
        key = next(self._keys)
        self._running[key] = make_episode(key), on_finish
        self._resume(key, None)

    def step(self) -> None:
        """Hand over one verdict, or else generate for a moment."""
        if self.generating and self._judged.empty():
            for reply in self.generator.step():
                self.generating -= 1
                self._resume(reply.key, reply)
        else:
            key, verdict = self._judged.get()
            self._resume(key, verdict.result())

    def _resume(self, key: int, value: Reply | Verdict | None) -> None:
        episode, on_finish = self._running[key]
        try:
            wanted = episode.send(value)
        except StopIteration as end:
            del self._running[key]
            return on_finish(end.value)
        if isinstance(wanted, Request):
            self.generating += 1
            self.generator.submit(wanted)
        else:
            wanted.add_done_callback(lambda verdict: self._judged.put((key, verdict)))
