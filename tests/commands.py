"""Runs a command in this process, which saves importing torch again for each."""

from dataclasses import dataclass
from pathlib import Path

from typer.testing import CliRunner

from deepcoder.cli.main import app
from deepcoder.errors import DeepcoderError


@dataclass(frozen=True)
class Outcome:
    out: str
    err: str
    refusal: str  # what `main` prints after "error: ", before it exits with status 1


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    if result.exception and not isinstance(result.exception, DeepcoderError):
        raise result.exception
    return Outcome(result.stdout, result.stderr, str(result.exception or ""))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def printed(*arguments):
    """What the command prints. A refusal is raised."""
    if (outcome := command(*arguments)).refusal:
        raise DeepcoderError(outcome.refusal)
    return outcome.out
