"""Studies that are too large to start. Each is refused from its settings, before it can fill the memory."""

import math
from contextlib import suppress
from pathlib import Path

import psutil

from kshot.arm import Arm
from kshot.document import Document
from kshot.schema import StudyFile
from kshot_trainables import work

MOST_ROWS = 2_000
MOST_RUNS = 200_000


def check_size(document: Document, file: StudyFile) -> None:
    """Before the grid is expanded, so each key counts as if it reached every method."""
    points = math.prod(map(len, file.grid.values()))
    if (rows := len(file.datasets) * len(file.methods) * points) > MOST_ROWS:
        raise document.error(
            ("grid" if points > 1 else "methods",),
            f"data sets, methods and grid make {rows:,} rows, and the limit is {MOST_ROWS:,}. Search instead, or "
            "divide the study and merge the reports.",
        )
    searched = file.search.trials * file.search.seeds if file.search else 0
    if (runs := rows * (len(file.seeds) + searched)) > MOST_RUNS:
        raise document.error(
            ("search", "trials") if searched > len(file.seeds) else ("seeds",),
            f"the study has {runs:,} runs, and the limit is {MOST_RUNS:,}. Lower this, or divide the study.",
        )


def memory() -> int:
    """The machine's, or its container's if that is less."""
    with suppress(OSError, ValueError):
        return min(psutil.virtual_memory().total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return psutil.virtual_memory().total


def check_memory(arms: list[Arm]) -> None:
    """For runs on this machine's CPU, where the system would end the process without a word."""
    available = memory()
    for arm in (arm for arm in arms if arm.machine.device == "cpu"):
        for params in arm.space.corners:
            if (needed := work.peak_bytes(arm.final_job(params, 0))) > available:
                raise arm.recipe.document.error(
                    ("methods", arm.recipe.label),
                    f"one run on {arm.source.label!r} needs about {needed / 1e9:,.0f} GB of memory, and this machine "
                    f"has {available / 1e9:,.0f} GB. Lower image_size, train.way, train.shot or train.query.",
                )
