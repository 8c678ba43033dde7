"""Writes a changed copy of a repository into the scratch folder, and runs its tests or a command there."""

import base64
import io
import os
import zipfile
from collections.abc import Callable
from typing import Any

from . import junit, scratch
from .child import Failed, Zygote
from .family import Family

LIMITS_TO_LOAD = 5  # times a test's limit, for importing the code and collecting the tests
LIMITS_FOR_A_COMMAND = 10
_OUTPUT_BYTES = 4 << 20


class RepositoryJob:
    """It gives no verdict. It reports what became of each test, or of the command, and the host decides."""

    def __init__(self, order: dict[str, Any], settings: dict[str, Any], launcher: Callable[[bool], Zygote]) -> None:
        self.order, self.settings, self.launcher = order, settings, launcher
        self.folder = os.path.join(settings["scratch"], "repository")
        self.secret = os.urandom(8).hex()
        self.family: Family | None = None
        self.cpu = 0.0
        self.results: dict[str, dict[str, Any]] = {}
        self.errors: list[str] = []

    def run(self) -> dict[str, Any]:
        try:
            report = self._run_command() if self.order["command"] else self._run_tests()
        finally:
            self._stop()
        return report | {"cpu_seconds": round(self.cpu, 4)}

    def _write_copy(self) -> None:
        """What a change replaces is never written."""
        changes = self.order["changes"]
        files = {
            name: (text.encode(errors="surrogateescape"), 0o644) for name, text in changes.items() if text is not None
        }
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(self.order["archive"]))) as archive:
            for entry in archive.infolist():
                mode = 0o755 if entry.external_attr >> 16 & 0o100 else 0o644
                if entry.is_dir():
                    continue
                if entry.filename in files:
                    files[entry.filename] = files[entry.filename][0], mode
                elif entry.filename not in changes:
                    files[entry.filename] = archive.read(entry), mode
        for name, (content, mode) in files.items():
            scratch.write(os.path.join(self.folder, name), content, mode)

    def _start(self, work: dict[str, Any], limits: int) -> Family:
        self._write_copy()
        import_from = [os.path.normpath(os.path.join(self.folder, name)) for name in self.order["import_from"]]
        order = work | {"folder": self.folder, "import_from": import_from, "own_packages": self.order["own_packages"]}
        settings = self.settings | {"cpu": limits * self.settings["cpu"]}
        self.family = Family(self.launcher("command" not in work), settings, order)
        return self.family

    def _stop(self) -> None:
        if self.family:
            self.cpu += self.family.close()
        self.family = None
        scratch.wipe(self.settings["scratch"])

    def _run_command(self) -> dict[str, Any]:
        reports = junit.Reports(self.settings["scratch"])
        work = {"command": ["sh", "-c", f"exec 2>&1\n{self.order['command']}"], "variables": reports.variables}
        try:
            ending = self._wait_for(self._start(work, LIMITS_FOR_A_COMMAND))
        finally:
            self._stop()
            written = reports.close()
        return ending | {"junit": written}

    def _wait_for(self, family: Family) -> dict[str, Any]:
        status, message = "passed", ""
        try:
            family.wait()
        except Failed as failed:
            status, message = failed.status, failed.message
        output = family.read(1)[-_OUTPUT_BYTES:].decode(errors="replace")
        return {"status": status, "message": message, "output": output, "exit": family.ending and family.ending[0]}

    def _run_tests(self) -> dict[str, Any]:
        """A test that ends its process, or breaks a limit, fails alone: the rest go on in a new copy."""
        try:
            while self._run_a_session():
                self._stop()
        except Failed as failed:
            said = self.family and (self.family.read(2) or self.family.read(1)).decode(errors="replace").strip()
            cause = said.rpartition("\n")[2].removeprefix("E ").strip() if said else ""
            self.errors.append(cause if cause and failed.status == "runtime_error" else failed.message)
            return {"tests": self.results, "errors": self.errors, "status": failed.status}
        return {"tests": self.results, "errors": self.errors, "status": "runtime_error"}

    def _run_a_session(self) -> bool:
        """Returns whether another is needed. Raises if the tests cannot be loaded."""
        work = {key: self.order[key] for key in ("tests", "bodies", "options", "function", "with_values", "watch")}
        family = self._start(work | {"secret": self.secret, "done": list(self.results)}, LIMITS_TO_LOAD)
        match family.receive():
            case ["loaded", self.secret, list(tests), list(errors)]:
                self.errors = list(map(str, errors))
            case _:
                raise Failed("runtime_error", "the program wrote to the judge's channel")
        family.settings = self.settings
        for test in map(str, tests):
            family.begin()
            try:
                self.results[test] = self._result(family.receive())
            except Failed as failed:
                self.results[test] = {"status": failed.status, "failure": failed.message, "seconds": 0, "covers": []}
                return bool(self.order["all_tests"]) and test != tests[-1]
            is_excused = self.results[test]["xfailed"] and {test, test.partition(" ")[0]} & set(self.order["may_xfail"])
            if self.results[test]["failure"] and not (is_excused or self.order["all_tests"]):
                break
        return False

    def _result(self, message: list[Any]) -> dict[str, Any]:
        match message:
            case ["test", self.secret, str(failure), float(seconds), list(covers), bool(xfailed)]:
                status = "wrong_answer" if failure else "passed"
                return {"status": status, "failure": failure, "seconds": seconds, "covers": covers, "xfailed": xfailed}
        raise Failed("runtime_error", "the program wrote to the judge's channel")
