"""The languages other than Python in which a stdin problem can be solved. A new one is a line here and in `Kind`."""

import os
import shlex
import shutil
from dataclasses import dataclass
from typing import Any

from deepcoder.records import Kind


@dataclass(frozen=True)
class Language:
    title: str
    tags: tuple[str, ...]  # what rows and code blocks call it; we write the first
    source: str
    compile: str  # it runs once; an interpreted language checks its syntax. After ` || ` comes a second try
    compiled: str  # the file that `run` needs
    run: str
    empty_program: str

    def order(self) -> dict[str, Any]:
        """What the sandbox is told."""
        commands = {"compile": list(map(shlex.split, self.compile.split(" || "))), "run": shlex.split(self.run)}
        return {"source": self.source, "compiled": self.compiled, **commands}

    @property
    def tool(self) -> str:
        return self.compile.split()[0]


LANGUAGES: dict[Kind, Language] = {
    "c": Language(
        "C", ("c",), "main.c", "gcc -O2 -DONLINE_JUDGE -std=gnu17 main.c -o main -lm", "main", "./main", "int main() {}"
    ),
    "cpp": Language(
        "C++",
        ("cpp", "c++", "cxx", "cc", "c++11", "c++14", "c++17", "c++20"),
        "main.cpp",
        " || ".join(f"g++ -O2 -DONLINE_JUDGE -std=gnu++{year} main.cpp -o main" for year in (20, 17)),
        "main",
        "./main",
        "int main() {}",
    ),
    "javascript": Language(
        "JavaScript",
        ("javascript", "js", "node", "nodejs", "node.js"),
        "main.js",
        "node --check main.js",
        "main.js",
        "node --stack-size=100000 main.js",
        ";",
    ),
}


def language_named(name: str) -> Kind | None:
    return next((kind for kind, language in LANGUAGES.items() if name.strip().lower() in language.tags), None)


def installed_tools() -> list[str]:
    """The compilers and interpreters on this machine's PATH, each also under the name that its link leads to."""
    found = [path for language in LANGUAGES.values() if (path := shutil.which(language.tool))]
    return [os.path.abspath(path) for path in found] + [os.path.realpath(path) for path in found]
