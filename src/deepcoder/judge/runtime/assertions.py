"""Runs a problem's assertions in a child of their own. The program's functions are stand-ins that call across."""

import builtins
import random
from typing import Any

from . import wire
from .program import CONTROL, PREDEFINED, describe


class Remote:
    """An object in the program's process. It equals only itself, whatever the program says."""

    def __init__(self, description: list[Any]) -> None:
        vars(self).update(_handle=description[0], _truth=bool(description[1]))

    def __bool__(self) -> bool:
        return bool(self._truth)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _ask("get", self, name)[0]

    def __setattr__(self, name: str, value: Any) -> None:
        _ask("set", self, name, value)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result, (after, keywords_after) = _ask("call", self, arguments, keywords)
        for before, now in zip((*arguments, *keywords.values()), (*after, *keywords_after.values()), strict=True):
            if isinstance(before, list):  # a function may work in place
                before[:] = now
            elif isinstance(before, dict | set) and before != now:
                before.clear()
                before.update(now)
        return result


_remotes: dict[int, Remote] = {}


def _remote(description: list[Any]) -> Remote:
    return _remotes.setdefault(description[0], Remote(description))


def _handle(value: Any) -> Any:
    if not isinstance(value, Remote):
        raise TypeError(f"a test passes a {type(value).__name__}, which is not plain data")
    return value._handle


def _ask(action: str, *data: Any) -> Any:
    wire.send(CONTROL, ["ask", [action, *wire.pack(list(data), _handle)]])
    outcome, *content = wire.receive(CONTROL)
    if outcome == "value":
        return wire.unpack(content[0], _remote)
    kind = getattr(builtins, content[0], None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        kind = RuntimeError
    error = kind.__new__(kind)
    error.remote_traceback = content[1]  # type: ignore[attr-defined]
    raise error


def run(order: dict[str, Any]) -> None:
    random.seed(0)
    namespace: dict[str, Any] = {**PREDEFINED, "__name__": "tests"}
    wire.send(CONTROL, ["ready"])
    bound = False
    while True:
        source = wire.receive(CONTROL)
        try:
            if not bound:
                exec(order["preamble"], namespace)
                namespace.update({name: _ask("find", name)[0] for name in order["names"]})
                exec(order["setup"], namespace)
                bound = True
            exec(source, namespace)
        except BaseException as error:
            # Without a traceback from the program, it returned something that the test could not accept.
            remote = getattr(error, "remote_traceback", None)
            wire.send(CONTROL, ["runtime_error", remote] if remote else ["wrong_answer", describe(error)])
        else:
            wire.send(CONTROL, ["done"])
