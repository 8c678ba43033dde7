"""Tests, stored once each under the hash of their content, and read when needed."""

import json
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from deepcoder.errors import DeepcoderError
from deepcoder.records import Case, Project, Suite
from deepcoder.stores.files import replacing

_read = lru_cache(maxsize=4)(Path.read_bytes)


@dataclass(frozen=True)
class Suites:
    folder: Path

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.jsonl.zst"

    def put(self, suite: Suite) -> str:
        """The first line holds the options, and each further line one test."""
        if not self._path(suite.key).exists():
            options = {field.name: getattr(suite, field.name) for field in fields(suite) if field.name != "cases"}
            options["public"] = [(case.input, case.output) for case in suite.public]
            options["project"] = suite.project and self._put_project(suite.project)
            with (
                replacing(self._path(suite.key), durable=False) as temporary,
                pa.output_stream(temporary, "zstd", 1 << 16) as file,
            ):
                for line in (options, *((case.input, case.output) for case in suite.cases)):
                    file.write(json.dumps(line).encode() + b"\n")
        return suite.key

    def _put_project(self, project: Project) -> dict[str, str]:
        """All the problems of a repository share one copy of it."""
        if not (path := self._archive_path(project.archive_key)).exists():
            with replacing(path) as temporary:
                temporary.touch(0o600)  # it may hold files that only their owner could read
                temporary.write_bytes(project.archive)
        return project.described()

    def _archive_path(self, key: str) -> Path:
        return self.folder / "repositories" / f"{key}.zip"

    def get(self, key: str) -> Suite:
        try:
            with pa.input_stream(self._path(key), "zstd") as file:
                options, *cases = map(json.loads, file.read().splitlines())
            if project := options.get("project"):
                options["project"] = Project(**project | {"archive": _read(self._archive_path(project["archive"]))})
        except (OSError, ValueError):
            raise DeepcoderError(
                f"the tests in {self._path(key)} are missing or damaged; "
                "remove that file and artifacts/prepare-*, then rerun"
            ) from None
        options |= {"names": tuple(options["names"]), "public": tuple(Case(*case) for case in options["public"])}
        options["modules"] = tuple(options.get("modules", ()))
        return Suite(cases=tuple(Case(*case) for case in cases), **options)
