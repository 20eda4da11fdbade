"""One contender on one piece of work, in a process of its own, since the allocator's setting is a process's."""

import json
import sys
import time
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.side_by_side.work import Work

_WARMING_UP = {"cpu": 1, "cuda": 50}
_REPEATS = 3


def measure(name: str, work: Work, answer: Path) -> object:
    prepared = getattr(import_module(f"benchmarks.side_by_side.{name}"), work.kind)(work)
    if work.kind == "study":
        return prepared
    if work.kind == "training":
        prepared(_WARMING_UP[work.device])
    seconds = []
    for repeat in range(1 if work.kind == "images" else _REPEATS):
        answer.with_suffix(f".ready{repeat}").touch()
        while len(list(answer.parent.glob(f"*.ready{repeat}"))) < work.copies:
            time.sleep(0.001)
        started = time.perf_counter()
        accuracy = prepared(work.episodes)
        if work.device == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return {"seconds": sorted(seconds)[len(seconds) // 2], "accuracy": accuracy}


if __name__ == "__main__":
    name, work, answer = sys.argv[1], Work(**json.loads(sys.argv[2])), Path(sys.argv[3])
    answer.write_text(json.dumps(measure(name, work, answer)))
