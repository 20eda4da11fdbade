"""Time one contender on one piece of work. It gets its own process, because the allocator's setting would carry over.

A contender is a module with a function for each kind of work. That function prepares all that is not timed, and returns
a function that does a given number of episodes. A study is timed from outside, so its function does all of the work.
"""

import json
import sys
import time
from importlib import import_module
from pathlib import Path
from statistics import median

import psutil
import torch

from benchmarks.side_by_side.work import Work

_WARMING_UP = {"cpu": 3, "cuda": 50}  # on a CPU, the heap grows for about three steps
_REPEATS = 3


def _cpu_seconds() -> float:
    """The CPU time so far of this process and of its workers, whether those have ended or not."""
    process = psutil.Process()
    own = process.cpu_times()
    running = [child.cpu_times() for child in process.children(recursive=True)]
    ended = own.children_user + own.children_system
    return time.process_time() + ended + sum(times.user + times.system for times in running)


def measure(name: str, work: Work, answer: Path) -> object:
    prepared = getattr(import_module(f"benchmarks.side_by_side.{name}"), work.kind)(work)
    if work.kind == "study":
        return prepared
    if work.kind in ("training", "embedding"):
        prepared(_WARMING_UP[work.device])
    clock = _cpu_seconds if work.device == "cpu" else time.perf_counter
    seconds = []
    for repeat in range(1 if work.kind == "images" else _REPEATS):
        # Copies that run side by side wait for each other, so that they start together.
        answer.with_suffix(f".ready{repeat}").touch()
        while len(list(answer.parent.glob(f"*.ready{repeat}"))) < work.copies:
            time.sleep(0.001)
        started = clock()
        accuracy = prepared(work.episodes)
        if work.device == "cuda":
            torch.cuda.synchronize()
        seconds.append(clock() - started)
    return {"seconds": median(seconds), "accuracy": accuracy}


if __name__ == "__main__":
    name = sys.argv[1]
    work = Work(**json.loads(sys.argv[2]))
    answer = Path(sys.argv[3])
    answer.write_text(json.dumps(measure(name, work, answer)))
