"""Kills a CPU run with SIGKILL at random moments, reruns it each time, and compares it with an unbroken run.

It uses the tests' tiny model. A moment is a random number of changes into the workspace, plus a random fraction of a
second, so that the kills spread over all stages instead of falling during start-up.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from measuring import DEEPCODER, ROOT, report

sys.path.insert(0, str(ROOT / "tests"))
from support import eventually, outcome
from tiny import make_project


def landmarks(workspace: Path) -> int:
    patterns = ("artifacts/*", "artifacts/*/manifest.json", "store/*/*/*-*.*.parquet")
    return sum(1 for pattern in patterns for _ in workspace.glob(pattern))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    count, rng, struck = parser.parse_args().kills, random.Random(0), Counter()
    with tempfile.TemporaryDirectory() as folder:
        command = [DEEPCODER, "run", make_project(Path(folder)), "--workspace"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run([*command, unbroken := Path(folder, "unbroken")], check=True, **quiet)
        broken = Path(folder, "broken")
        for moment in sorted(rng.sample(range(1, landmarks(unbroken) - 4), count)):
            with subprocess.Popen([*command, broken], **quiet) as process:
                eventually(lambda moment=moment: landmarks(broken) >= moment or process.poll() is not None, 600)
                time.sleep(rng.random() * 0.1)
                family = psutil.Process(process.pid).children(recursive=True)
                process.kill()
            assert process.returncode == -9, "the run ended before it could be killed"
            eventually(lambda family=family: all(not p.is_running() or p.status() == "zombie" for p in family), 30)
            struck[max(broken.glob("artifacts/*"), key=os.path.getmtime).name.partition("-")[0]] += 1
        subprocess.run([*command, broken], check=True, **quiet)
        report(kills=dict(struck), identical=outcome(broken) == outcome(unbroken))


if __name__ == "__main__":
    main()
