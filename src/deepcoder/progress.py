"""How long work tells whoever is watching: a terminal, a parent process or Prefect."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    """A count of work done or, with neither count, a sentence for the user."""

    text: str
    done: int | None = None
    total: int | None = None


_listeners: list[Callable[[Event], None]] = []


@contextmanager
def listening(listener: Callable[[Event], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def emit(event: Event) -> None:
    for listener in _listeners:
        listener(event)


def advance(label: str, done: int, total: int | None) -> None:
    emit(Event(label, done, total))


def say(text: str) -> None:
    emit(Event(text))
