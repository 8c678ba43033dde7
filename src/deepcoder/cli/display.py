"""Results go to stdout and progress to stderr. No text from a problem or a model can steer the terminal."""

import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from deepcoder import progress

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
LINE_SECONDS = 30


def plain(value: Any) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))


def out(text: Any = "") -> None:
    print(plain(text))


def err(text: Any) -> None:
    print(plain(text), file=sys.stderr)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], widest: int = 100) -> None:
    def cell(value: Any) -> str:
        text = plain("NULL" if value is None else f"{value:.6g}" if isinstance(value, float) else value)
        text = text.replace("\n", "\\n").replace("\t", " ")
        return text if len(text) <= widest else text[: widest - 3] + "..."

    lines = [[cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in (lines[0], ["-" * width for width in widths], *lines[1:]):
        print("  ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)).rstrip())


class _Lines:
    """Progress for a log: a line now and then."""

    def __init__(self) -> None:
        self._began: dict[str, tuple[float, int]] = {}
        self._last = time.monotonic()

    def __call__(self, event: progress.Event) -> None:
        if event.done is None:
            return err(event.text)
        now = time.monotonic()
        if event.text not in self._began:
            self._last = now
        began, first = self._began.setdefault(event.text, (now, event.done))
        if event.done == event.total:
            del self._began[event.text]
        elif now - self._last > LINE_SECONDS and event.done > first + 1:
            self._last = now
            left = (now - began) / (event.done - first) * ((event.total or 0) - event.done)
            err(
                f"  {event.text}: {event.done}"
                + (f"/{event.total}, ETA {left // 60:.0f}:{int(left % 60):02d}" if event.total else "")
            )


@contextmanager
def showing_progress() -> Iterator[None]:
    if not sys.stderr.isatty():
        with progress.listening(_Lines()):
            yield
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.MofNCompleteColumn())
    clocks = (bars.TimeElapsedColumn(), bars.TextColumn("ETA"), bars.TimeRemainingColumn())
    display = bars.Progress(
        *columns,
        *clocks,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=3600,
    )
    tasks: dict[str, bars.TaskID] = {}

    def show(event: progress.Event) -> None:
        if event.done is None:
            return display.console.out(plain(event.text), highlight=False)
        if event.text not in tasks:
            tasks[event.text] = display.add_task(plain(event.text), total=event.total, completed=event.done)
        display.update(tasks[event.text], completed=event.done, total=event.total)
        if event.done == event.total:
            display.remove_task(tasks.pop(event.text))

    with display, progress.listening(show):
        yield
