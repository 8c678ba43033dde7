"""Runs a repository's own tests with pytest, inside a confined child, and reports on each as it ends.

That pytest is the project's own where `judge.python` has one, so this file uses only what pytest 7 has too.
"""

import ast
import importlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Generator
from typing import Any

import pytest
from _pytest.assertion import rewrite
from _pytest.config import default_plugins

from .instrument import screen_operands
from .program import tell
from .repository_guard import RepositoryGuard

# The launcher imports these once, for all its children.
for _name in (*(f"_pytest.{plugin}" for plugin in default_plugins), "packaging.version", "pdb", "tomllib", "unittest"):
    importlib.import_module(_name)

_THREAD_STACK = 8 << 20
_FRAMES_SHOWN = 3
_exit = os._exit


class Coverage:
    """Which functions each test runs. `bodies` gives, for each file, the number, first line and last line of each."""

    def __init__(self, bodies: dict[str, list[list[int]]]) -> None:
        import coverage

        self.owners: dict[str, dict[int, int]] = {}
        for file, listed in bodies.items():
            owners = self.owners[os.path.realpath(file)] = {}
            for number, first, last in listed:
                owners |= dict.fromkeys(range(first, last + 1), number)
        os.environ["COVERAGE_CORE"] = "ctrace"  # the core that newer Pythons get sees each line only once
        self.tracer = coverage.Coverage(data_file=None, config_file=False, include=[f"{os.getcwd()}/*"])
        self.tracer.set_option("run:disable_warnings", ["no-data-collected", "no-ctracer", "trace-changed"])

    def start(self, test: str) -> None:
        self.tracer.start()
        self.tracer.switch_context(test)

    def stop(self) -> list[int]:
        self.tracer.stop()
        data, functions = self.tracer.get_data(), set()
        for file in data.measured_files() & self.owners.keys():
            functions |= {self.owners[file].get(line, -1) for line in data.lines(file) or ()}
        data.erase()
        return sorted(functions - {-1})


class Reporter:
    def __init__(self, order: dict[str, Any]) -> None:
        self.secret, self.wanted, self.done = order["secret"], order["tests"], set(order["done"])
        self.coverage = Coverage(order["bodies"]) if order["bodies"] else None
        self.folder, self.function = os.getcwd() + "/", order["function"]
        self.guard = RepositoryGuard(order["watch"]) if order["watch"] else None
        self.errors: list[str] = []
        self.failure, self.has_run, self.has_xfailed = "", False, False

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("python_files", "test*.py")  # what unittest looks for
        # `testpaths` may name a README, which pytest refuses without the option for doctests that was in `addopts`.
        config.args[:] = [path for path in config.args if os.path.isdir(path) or ".py" in path] or ["."]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            lines = [line.removeprefix("E").strip() for line in report.longreprtext.strip().splitlines()]
            self.errors.append(f"{report.nodeid}: {lines[-1]}")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.wanted is None:  # a doctest is no hidden test, as the prompt shows it
            items[:] = [item for item in items if isinstance(item, pytest.Function)]
        else:
            places = {test: place for place, test in enumerate(self.wanted)}
            items[:] = [item for item in items if item.nodeid in places or item.nodeid.partition(" ")[0] in places]
            if self.function:  # its likeliest failures come first; otherwise tests keep the repository's order
                items.sort(key=lambda item: places.get(item.nodeid, 0))
        items[:] = [item for item in items if item.nodeid not in self.done]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        tell("loaded", self.secret, [item.nodeid for item in session.items], self.errors)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self.failure, self.has_run, self.has_xfailed, began = "", False, False, time.process_time()
        if self.coverage:
            self.coverage.start(item.nodeid)
        yield
        covered = self.coverage.stop() if self.coverage else []
        failure = self.failure or ("" if self.has_run else "it was skipped, or is expected to fail")
        function = getattr(item, "function", None)
        if self.guard and not failure:
            failure = self.guard.fault_after(function)
        # A reply can raise pytest's own exception for this, so only the test's mark excuses it.
        is_marked = bool(item.get_closest_marker("xfail")) or hasattr(function, "__unittest_expecting_failure__")
        tell("test", self.secret, failure, time.process_time() - began, covered, is_marked and self.has_xfailed)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.failed and call.excinfo and not self.failure:
            self.failure = self._described(call.excinfo.value, item.name)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.failure = self.failure or report.longreprtext[-2000:] or "it failed"
        is_a_subtest = type(report).__name__.lower() == "subtestreport"
        if report.when == "call" and report.passed and not is_a_subtest:
            self.has_run = True
        self.has_xfailed |= report.skipped and hasattr(report, "wasxfail")

    def _described(self, error: BaseException, test: str) -> str:
        """The last lines of the repository that ran, and the error. Other functions are other problems' answers."""
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(self.folder)
        ]
        if self.function:
            frames = frames[:1] + [frame for frame in frames[1:] if frame.name == self.function][-1:]
        lines = [f"in {frame.name}: {frame.line}" for frame in frames[:1] + frames[1:][1 - _FRAMES_SHOWN :]]
        if lines and test.startswith(f"{frames[0].name}["):  # its parameters show the input
            lines[0] = f"in {test[:80]}: {frames[0].line}"
        said = "".join(traceback.format_exception_only(error)).strip().replace(self.folder, "")
        return "\n".join([*lines, said[:1000]])


def _rewrite_only(tests: set[str]) -> None:
    """Rewriting the assertions of a whole file takes longer than all the rest of a verdict."""
    stock = rewrite.rewrite_asserts

    def rewrite_asserts(module: ast.Module, *arguments: Any, **keywords: Any) -> None:
        defined = [each for node in module.body for each in (node.body if isinstance(node, ast.ClassDef) else [node])]
        every_test = [node for node in defined if isinstance(node, ast.FunctionDef) and node.name.startswith("test")]
        bodies = {node: node.body for node in every_test if node.name not in tests}
        for node in bodies:
            node.body = []
        stock(module, *arguments, **keywords)
        for node, body in bodies.items():
            node.body = body

    rewrite.rewrite_asserts = rewrite_asserts  # type: ignore[assignment]


def _screen_what_is_compared() -> None:
    """pytest then hands us each test module to compile, in the place of rewriting its assertions."""
    rewrite.rewrite_asserts = lambda module, *_, **__: screen_operands(module)


def run(order: dict[str, Any]) -> None:
    sys.path[:0] = order["import_from"]
    for name in list(sys.modules):  # the repository may be one of the packages that pytest uses
        if name.partition(".")[0] in order["own_packages"]:
            del sys.modules[name]
    threading.stack_size(_THREAD_STACK)
    # A test's parameters can hold anything, so pytest is given the function, and the reporter chooses among its runs.
    functions = dict.fromkeys(test.partition("[")[0] for test in order["tests"] or ())
    options = ["--tb=native", "-qq", "--continue-on-collection-errors", "--rootdir=."]
    if order["watch"] and order["watch"]["has_operators"]:
        _screen_what_is_compared()
    elif order["with_values"]:
        _rewrite_only({function.rpartition("::")[2] for function in functions})
    else:
        options.append("--assert=plain")
    options += ["-p", "no:randomly", "-o", "addopts=", *order["options"]]  # a project's own often name other plugins
    # Its settings and marks may be those of a plugin that is not installed, and its warnings may count as errors.
    options += [f"-Wignore::pytest.Pytest{name}Warning" for name in ("Config", "UnknownMark", "Deprecation")]
    options += ["-o", "strict_config=false", "-o", "strict_markers=false"]
    sys.argv[:] = ["pytest"]
    files = sorted({function.partition("::")[0] for function in functions})
    status = pytest.main([*options, "--", *(functions if order["function"] else files)], [Reporter(order)])
    sys.stdout.flush()
    _exit(int(status))
