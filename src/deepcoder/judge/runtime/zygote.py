"""A warm interpreter that forks confined children.

No test, program or output ever passes through it, so a child finds none of them in the memory it inherits.
"""

import gc
import importlib
import importlib.util
import os
import signal
import socket
import sys
import threading
from importlib.machinery import ModuleSpec
from typing import Any

from . import assertions, confine, program, reuse, wire

RECURSION_LIMIT = 200_000


class Packages:
    """Finds numpy and sortedcontainers, and nothing else that is installed beside them."""

    def __init__(self, folders: dict[str, str]) -> None:
        self.folders = folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.folders:
            return None
        return importlib.util.spec_from_file_location(name, os.path.join(self.folders[name], "__init__.py"))


def main() -> None:
    requests = socket.socket(fileno=int(sys.argv[1]))
    settings = wire.receive(requests.fileno())
    confine.drop_privileges()
    confine.die_with_parent()
    confine.set_inspectable(False)
    sys.meta_path.append(Packages(settings["packages"]))
    for name in (*reuse.MODULES, *settings["preload"]):
        importlib.import_module(name)
    ruleset = confine.file_rules(settings["packages"].values(), settings["scratch"])
    program.prepare_interpreter()
    gc.collect()
    gc.freeze()
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, 32, 4)
        if not request:
            os._exit(0)
        if request.isdigit():
            _, status, usage = os.wait4(int(request), 0)
            wire.send(requests.fileno(), [os.waitstatus_to_exitcode(status), sum(usage[:2]), usage.ru_maxrss * 1024])
        elif pid := os.fork():
            for descriptor in descriptors:
                os.close(descriptor)
            wire.send(requests.fileno(), pid)
        else:
            requests.close()
            return _child(descriptors, ruleset, settings, holds_answers=request == b"tests")


def _child(descriptors: list[int], ruleset: int | None, settings: dict[str, Any], holds_answers: bool) -> None:
    confine.die_with_parent()
    confine.set_inspectable(not holds_answers)
    for descriptor, target in zip(descriptors, (*program.STREAMS, program.CONTROL), strict=True):
        os.dup2(descriptor, target)
        os.close(descriptor)
    program.attach_streams()
    os.chdir(settings["scratch"])
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    confine.confine(ruleset, settings["memory"], settings["output"])
    sys.setrecursionlimit(RECURSION_LIMIT)
    threading.stack_size(program.THREAD_STACK)
    wire.send(program.CONTROL, "confined")
    order = wire.receive(program.CONTROL)
    (assertions.run if holds_answers else program.run)(order)
