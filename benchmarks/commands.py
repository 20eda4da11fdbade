"""Seconds for each verb, as a command and from a Python process that has imported kshot.

    python benchmarks/commands.py [STUDY ...]

`usual` is five methods and five seeds on two tasks, from random features, and `ten-times` has ten times the methods.
`every-method` is the example that trains each of them, cut to 20 episodes and one seed, on glyphs.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import kshot

EVERY_METHOD = Path(__file__).parents[1] / "examples" / "every-method.yaml"


def from_features(folder: Path, methods: int) -> dict[str, Any]:
    chance, labels = np.random.default_rng(0), np.repeat(np.arange(90), 37)
    values = 0.3 * chance.normal(size=(90, 48))[labels] + chance.normal(size=(len(labels), 48))
    np.savez(folder / "f.npz", features=values, labels=labels)
    return {
        "datasets": {"random": {"type": "features", "path": "f.npz"}},
        "methods": {
            f"Matching {at}": {"head": {"type": "matching", "temperature": 0.02 * at}, "rejector": "max_probability"}
            for at in range(1, methods + 1)
        },
        "test": {"tasks": ["closed_set", "open_set"], "way": 7, "shot": [1, 3], "query": 11, "episodes": 100},
    }


STUDIES: dict[str, Callable[[Path], dict[str, Any]]] = {
    "usual": partial(from_features, methods=5),
    "ten-times": partial(from_features, methods=50),
    "every-method": lambda _: {
        "extends": str(EVERY_METHOD),
        "datasets": {"omniglot": {"type": "glyphs", "per_class": 20}},
        "train": {"episodes": 20},
        "seeds": 1,
    },
}


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "kshot", *map(str, arguments)], check=True, capture_output=True)


def measure(name: str, folder: Path) -> None:
    (study := folder / "study.yaml").write_text(json.dumps(STUDIES[name](folder)))
    shell, python = folder / "shell", folder / "python"
    run = partial(command, "run", study, "--out", shell), partial(kshot.run, study, out=python, progress=False)
    verbs = {
        "plan": (partial(command, "plan", study, "--out", shell), partial(kshot.plan, study, out=python)),
        "run": run,
        "run again": run,
        "status": (partial(command, "status", shell), partial(kshot.status, python)),
        "report": (
            partial(command, "report", shell, "--out", folder / "a"),
            partial(kshot.report, python, out=folder / "b"),
        ),
    }
    kshot.plan(study, out=python)  # pays for the imports
    times = (f"{verb} {seconds(ways[0]):.1f} / {seconds(ways[1]):.1f}" for verb, ways in verbs.items())
    print(f"{name:13}", *times, sep="   ", flush=True)


if __name__ == "__main__":
    print(f"--help {min(seconds(partial(command, '--help')) for _ in range(3)):.2f}; then command / Python")
    for name in sys.argv[1:] or STUDIES:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder))
