"""Studies that are too large to start. Each is refused from its settings, before it can fill the memory."""

import math
from fnmatch import fnmatchcase

from kshot.config.document import Document
from kshot.config.schema import StudyFile
from kshot.experiment import memory
from kshot.experiment.variant import Variant
from kshot_spaces import paths
from kshot_spaces.space import MOST_DIMENSIONS, Params
from kshot_trainables.pipeline import cost

MOST_ROWS = 2_000
MOST_RUNS = 200_000
MOST_TESTS = 1_000

# Of a method's settings, by the first pattern that fits. A count that is not here is bounded by its type or by the
# data, or is itself only a cap.
_MOST_OF_A_SETTING = {
    "train.*validation.episodes": 100_000,
    "train.*validation.count": 1_000,
    "*.episodes": 10_000_000,
    "*.steps": 10_000_000,
    "*.epochs": 100_000,
}


def check_size(document: Document, file: StudyFile) -> None:
    """Before the grid is expanded, so each key counts as if it reached every method."""
    if len(file.grid) > MOST_DIMENSIONS:
        message = f"this has {len(file.grid):,} settings, and the limit is {MOST_DIMENSIONS}. Vary fewer."
        raise document.error(("grid",), message)
    tests = len(file.test.tasks) * len(file.test.way) * len(file.test.shot)
    if tests > MOST_TESTS:
        message = f"tasks, ways and shots make {tests:,} tests, and the limit is {MOST_TESTS:,}. List fewer."
        raise document.error(("test",), message)
    points = math.prod(map(len, file.grid.values()))
    matched = sum(paths.get(own, ["train", "shot"]) == "matched" for own in file.methods.values())
    models = len(file.methods) + matched * (len(file.test.shot) - 1)
    rows = len(file.datasets) * models * points
    if rows > MOST_ROWS:
        raise document.error(
            ("grid" if points > 1 else "methods",),
            f"data sets, methods and grid make {rows:,} rows, and the limit is {MOST_ROWS:,}. Search instead, or "
            "divide the study and merge the reports.",
        )
    searched = file.search.trials * file.search.seeds if file.search else 0
    runs = rows * (len(file.seeds) + searched)
    if runs > MOST_RUNS:
        raise document.error(
            ("search", "trials") if searched > len(file.seeds) else ("seeds",),
            f"the study has {runs:,} runs, and the limit is {MOST_RUNS:,}. Lower this, or divide the study.",
        )


def check_counts(variant: Variant, params: Params) -> None:
    """Wherever a count came from: the file, a grid, a search or a user's own part."""
    for path, value in paths.flatten(variant.method(params).document()).items():
        most = next((most for pattern, most in _MOST_OF_A_SETTING.items() if fnmatchcase(path, pattern)), math.inf)
        if isinstance(value, int | float) and value > most:
            message = f"this is over the limit of {most:,}. Lower it."
            raise variant.config.error(tuple(path.split(".")), message, variant.grid | params)


def check_memory(variants: list[Variant]) -> None:
    """For runs on this machine's CPU, where the system would end the process without a word."""
    available = memory.available() + memory.of_this_process()  # a run's needs include what this one has loaded
    for variant in variants:
        if variant.machine.device != "cpu":
            continue
        for params in variant.space.corners:
            needs = cost.memory_needs(variant.final_job(params, 0))
            needed = sum(needs)
            if needed > available:
                raise variant.config.document.error(
                    ("methods", variant.config.label),
                    f"one run on {variant.source.label!r} needs about {needed / 1e9:,.1f} GB of memory, and only "
                    f"{available / 1e9:,.1f} GB is free here. {_how_to_need_less(needs)}",
                )


def _how_to_need_less(needs: cost.MemoryNeeds) -> str:
    remedies = {
        needs.idle: "End other programs, or give the container more memory.",
        needs.training: "Lower image_size, train.way, train.shot or train.query.",
        needs.features: "Lower image_size, or in a protocol test.examples.",
        needs.episode: "Lower test.way, test.shot, test.query or an augmenter's n_aug.",
        needs.results: "Lower test.episodes, or list fewer ways and shots.",
    }
    return remedies[max(needs)]
