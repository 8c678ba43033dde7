"""A sandbox worker: reads jobs from standard input and writes outcomes, until the host goes away."""

import importlib.util
import os
import resource
import site
import sys
from functools import cache

from . import confine, scratch, syscalls, wire
from .child import Zygote
from .job import Job

PACKAGES = ("numpy", "sortedcontainers")


def package_folders() -> dict[str, str]:
    specs = {name: importlib.util.find_spec(name) for name in PACKAGES}
    return {name: os.path.dirname(spec.origin) for name, spec in specs.items() if spec and spec.origin}


def main() -> None:
    settings = wire.receive(0)
    native, folder = settings["native"], settings["scratch"]
    if not syscalls.SUPPORTED:
        sys.exit(f"no system-call filter for {syscalls.MACHINE}")
    if native and not confine.landlock_version():
        sys.exit("this kernel offers no Landlock")
    if not native:
        site.main()
        settings["packages"] = package_folders()
    mounted = native and settings["namespaces"] and confine.enter_namespaces(folder)
    confine.set_inspectable(False)
    sys.set_int_max_str_digits(0)
    sys.setrecursionlimit(3000)
    # A process lays out its stack when it starts, so the zygote has to inherit this.
    hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
    stack = confine.STACK_BYTES if hard == resource.RLIM_INFINITY else min(hard, confine.STACK_BYTES)
    resource.setrlimit(resource.RLIMIT_STACK, (stack, hard))

    @cache
    def zygote(with_numpy: bool) -> Zygote:
        return Zygote(settings, ("numpy", "numpy.random") if with_numpy else ())

    try:
        zygote(False)
        wire.send(1, {"landlock": confine.landlock_version(), "namespaces": mounted or not native, "stack": stack})
        while True:
            try:
                order = wire.receive(0)
            except EOFError:
                return
            wire.send(1, Job(order, settings, lambda code: zygote("numpy" in code)).run())
    finally:
        if native:
            scratch.wipe(folder)
            confine.leave_scratch(folder, mounted)
