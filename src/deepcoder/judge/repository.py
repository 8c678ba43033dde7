"""Judges a change to a repository: makes the sandbox's order from a reply, and a verdict from its report."""

import base64
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from deepcoder.config import JudgeConfig
from deepcoder.judge import diffs, edits, snapshots, splicing, tampering
from deepcoder.judge.diffs import Changes
from deepcoder.judge.runner_output import results_in
from deepcoder.judge.splicing import Unusable
from deepcoder.records import Project, Suite, Verdict

Result = dict[str, Any]  # of one test
MAY_XFAIL = "may xfail"  # a case's output, for a test that only has to stay as it is
OUTPUT_CHARACTERS = 4000
_NOT_RUN = "it did not run"
_NO_SUCH_PROGRAM = 127  # the shell's exit status
# Programs that read from a file of the repository what they should run.
_RECIPES: dict[str, tuple[str, ...]] = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "nox": ("noxfile.py",),
    "just": ("justfile",),
}
_RECIPES |= dict.fromkeys(("npm", "yarn", "pnpm"), ("package.json", ".npmrc"))
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def after_editing(suite: Suite, code: str) -> tuple[Suite, str]:
    """The reply as a whole function, and the suite that judges one."""
    return replace(suite, damaged=""), edits.apply(code, suite.damaged) if edits.is_an_edit(code) else code


def order_to_judge(suite: Suite, code: str | None, config: JudgeConfig, all_tests: bool) -> dict[str, Any]:
    """None leaves the repository's code as it is. Raises `Unusable` for a reply that cannot be put in."""
    project = suite.project
    assert project
    snapshot = snapshots.opened(project.archive)
    test_changes = diffs.apply(project.test_patch, snapshot.text)
    changes = {} if code is None else _changes_by(code, suite, snapshot, test_changes)
    if project.command:
        tampering.refuse_forgery(suite, changes, snapshot)
    order = order_for(project, changes | test_changes, [case.input for case in suite.cases], config, all_tests)
    may_xfail = [case.input for case in suite.cases if case.output == MAY_XFAIL]
    return order | {"may_xfail": may_xfail, "watch": tampering.watch_for(suite, changes, snapshot)}


def _changes_by(code: str, suite: Suite, snapshot: snapshots.Snapshot, test_changes: Changes) -> Changes:
    project, changes = suite.project, Changes()
    assert project
    if project.function:
        changes[project.file] = splicing.spliced(snapshot.text(project.file) or "", project.function, code)
    elif diffs.is_a_diff(code):
        guarded = {*test_changes, *_files_named_by(suite)} - {project.file}
        try:
            changes = diffs.apply(code, snapshot.text, lambda name: _is_guarded(name, project, guarded), project.file)
        except diffs.DoesNotApply as error:
            raise Unusable("syntax_error", f"the diff does not apply: {error}") from None
        _check_places(changes, snapshot)
    elif project.file:
        changes[project.file] = code
    else:
        raise Unusable("no_code", "the reply holds no unified diff")
    return changes


def _files_named_by(suite: Suite) -> set[str]:
    """The tests' own files, and the scripts that the command runs, whatever they are called."""
    assert suite.project
    named = {case.input.partition("::")[0] for case in suite.cases}
    scripts = re.findall(r"(?:\./|\b(?:sh|bash|python3?|node) +)([\w./-]+)", suite.project.command)
    for word in re.findall(r"\w+", suite.project.command):
        named.update(_RECIPES.get(word, ()))
    return named | {script.removeprefix("./") for script in scripts}


def _is_guarded(name: str, project: Project, guarded: set[str]) -> bool:
    takes_the_runners_name = re.fullmatch(r"(src/|lib/)?(_?pytest|unittest|pluggy)(\.py|/.*)", name)
    return name != project.file and (
        name in guarded or snapshots.steers_the_tests(name) or bool(takes_the_runners_name)
    )


def _check_places(changes: Changes, snapshot: snapshots.Snapshot) -> None:
    files = {name for name in snapshot.names | changes.keys() if changes.get(name, "") is not None}
    folders = {name[: slash.start()] for name in files for slash in re.finditer("/", name)}
    if clashes := files & folders:
        raise Unusable("syntax_error", f"the diff does not apply: {min(clashes)} would be both a file and a folder")


@lru_cache(maxsize=4)
def _encoded(archive: bytes) -> str:
    return base64.b64encode(archive).decode()


def order_for(
    project: Project, changes: Changes, tests: Sequence[str] | None, config: JudgeConfig, all_tests: bool
) -> dict[str, Any]:
    """Without a list of tests, pytest runs all that it finds."""
    snapshot = snapshots.opened(project.archive)
    return {
        "archive": _encoded(project.archive),
        "changes": {name: text and _encodable(text) for name, text in changes.items()},
        "import_from": snapshot.import_folders,
        "own_packages": snapshot.packages,
        "options": snapshot.pytest_options,
        "command": project.command,
        "tests": tests,
        "all_tests": all_tests,
        "cpu": config.cpu_seconds,
        "bodies": None,
        "function": project.function.rpartition(".")[2],
        "with_values": False,
        "may_xfail": [],
        "watch": None,
    }


def _encodable(text: str) -> str:
    """Only those lone surrogates stay that stand for a file's own bytes."""
    return re.sub("[\ud800-\udc7f\udd00-\udfff]", "?", text)


def _of_listed_tests(suite: Suite, reported: dict[str, Result]) -> dict[str, Result]:
    """SWE-bench cuts a name off at its first space, so it stands for every test whose name begins that way."""
    cut_short = defaultdict(list)
    for name, result in reported.items():
        cut_short[name.partition(" ")[0]].append(result)
    results = {}
    for case in suite.cases:
        is_cut_short = "[" in case.input and not case.input.endswith("]")
        found = [reported[case.input]] if case.input in reported else cut_short[case.input] if is_cut_short else []
        failures = [r for r in found if r["status"] != "passed" and not (r.get("xfailed") and case.output == MAY_XFAIL)]
        if found:
            results[case.input] = failures[0] if failures else {"status": "passed"}
    return results


def verdict_from(report: dict[str, Any], suite: Suite, as_fraction: bool) -> Verdict:
    names = [case.input for case in suite.cases]
    results = _of_listed_tests(suite, _results_of_a_command(report, names) if "exit" in report else report["tests"])
    passed = sum(results.get(name, {}).get("status") == "passed" for name in names)
    common = {"tests_passed": passed, "cpu_seconds": report["cpu_seconds"], "shared": True}
    if passed == len(names):
        return Verdict("passed", 1.0, **common)
    failures = [name for name in names if name in results and results[name]["status"] != "passed"]
    name = failures[0] if failures else next(name for name in names if name not in results)
    if failures:
        status, output = results[name]["status"], results[name]["failure"]
    else:
        status, output = report["status"], next(iter(report["errors"]), _NOT_RUN)
    output = output.encode(errors="replace").decode().strip()
    message = ": ".join(filter(None, (name[-100:], _cause_in(output, "exit" in report))))[:200]
    reward = passed / len(names) if as_fraction else 0.0
    return Verdict(status, reward, message, names.index(name), output=output[-OUTPUT_CHARACTERS:], **common)


def fault_in(unchanged: Verdict, is_proven: bool) -> str | None:
    """What the verdict on the unchanged repository shows. A passing reference may add a missing test or program."""
    if unchanged.status == "passed":
        return "the tests pass without any change"
    return None if is_proven else missing_in(unchanged)


def missing_in(verdict: Verdict) -> str | None:
    """What could not be found, if that is why the tests failed."""
    if verdict.output == _NOT_RUN:
        return "pytest does not find all the listed tests"
    if verdict.output.endswith(f"exit status {_NO_SUCH_PROGRAM}"):
        return "the command runs a program that the sandbox does not have"
    return None


def _cause_in(output: str, is_from_a_command: bool) -> str:
    """A command's ending comes last. A test's error follows the lines that ran, and may go on with a diff."""
    lines = output.split("\n")
    if is_from_a_command or not output.startswith("in "):
        return lines[-1]
    return next((line for line in lines if not line.startswith("in ")), lines[-1])


def _results_of_a_command(report: dict[str, Any], names: list[str]) -> dict[str, Result]:
    output = _COLOURS.sub("", report["output"])
    if report["exit"] == _NO_SUCH_PROGRAM:
        status = "runtime_error"
    else:
        ended_by_itself = report["status"] in ("passed", "runtime_error") and report["exit"] is not None
        status = "wrong_answer" if ended_by_itself else report["status"]
    ending = report["message"] or "the command succeeded, but its output does not list this test as passing"
    failure: Result = {"status": status, "failure": f"{output[-OUTPUT_CHARACTERS:].rstrip()}\n{ending}"}
    words = results_in(output) if status == "wrong_answer" else {}
    words |= {"": "passed"} if report["status"] == "passed" else {}
    reported = {
        n: {"status": "passed"} if w == "passed" else failure | {"xfailed": w == "xfailed"} for n, w in words.items()
    }
    known = reported.keys() | {name.partition(" ")[0] for name in reported if "[" in name}
    return {name: failure for name in names if name not in known} | reported
