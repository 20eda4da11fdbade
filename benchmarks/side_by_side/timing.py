"""Starting a contender's processes on their cores, and what they take."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import psutil

from benchmarks.side_by_side import ours
from benchmarks.side_by_side.work import Accuracies, Work

KSHOT = [sys.executable, "-m", "kshot"]
_ROOT = Path(__file__).parents[2]


@dataclass
class Timing:
    seconds: float
    accuracies: Accuracies = field(default_factory=dict)
    mapped: tuple[float, float] = (
        0,
        0,
    )  # the most bytes of images that its processes map, and the memory that those take


def run(commands: list[list[str]], work: Work, cache: Path, watch: Callable[[int], None] = lambda _: None) -> float:
    """Side by side, in seconds. `cache` is where kshot remembers the hashes of files."""
    cores = sorted(os.sched_getaffinity(0))[-work.cores :]
    path = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "KSHOT_HASH_CACHE": str(cache), "OMP_NUM_THREADS": "1"}
    with (log := Path(work.scratch, "log")).open("w") as output, contextlib.ExitStack() as undo:
        options = {"cwd": work.scratch, "env": environment, "stdout": output, "stderr": output}
        started, processes = time.perf_counter(), []
        for command in commands:
            processes.append(subprocess.Popen(command, preexec_fn=lambda: os.sched_setaffinity(0, cores), **options))
            undo.callback(processes[-1].terminate)
        while not any(codes := [process.poll() for process in processes]) and None in codes:
            watch(processes[0].pid)
            time.sleep(0.01)
    if any(codes):
        sys.exit(f"{' '.join(commands[0])} failed:\n{log.read_text()[-3000:]}")
    return time.perf_counter() - started


def _our_study(work: Work) -> Timing:
    samples, due = [(0, 0)], time.monotonic()

    def watch(driver: int) -> None:
        nonlocal due
        if time.monotonic() > due:
            with contextlib.suppress(psutil.Error):
                workers = [
                    each
                    for each in psutil.Process(driver).children(True)
                    if "Trainable" in each.name() + "".join(each.cmdline()[:1])
                ]
                maps = [m for worker in workers for m in worker.memory_maps() if m.path.endswith(".images.npy")]
                samples.append((sum(m.rss for m in maps), sum(m.pss for m in maps)))
            due = time.monotonic() + 10

    seconds = run([[*KSHOT, *ours.study_arguments(work)]], work, Path(work.scratch, "study-cache"), watch)
    seeds = pd.read_csv(Path(work.scratch, "study", "report", "seeds.csv"))
    return Timing(seconds, seeds.groupby("shot")["value"].apply(list).to_dict(), max(samples))


@cache
def measure(name: str, work: Work) -> Timing:
    """Cold: no contender finds anything of an earlier one's, but for the images in the system's page cache."""
    if (name, work.kind) == ("ours", "study"):
        return _our_study(work)
    with TemporaryDirectory(dir=work.scratch) as folder:
        files = [Path(folder, f"{copy}.json") for copy in range(work.copies)]
        command = [sys.executable, "-m", "benchmarks.side_by_side.contender", name, json.dumps(asdict(work))]
        seconds = run([[*command, str(file)] for file in files], work, Path(folder))
        answers = [json.loads(file.read_text()) for file in files]
    if work.kind == "study":
        return Timing(seconds, {int(shot): values for shot, values in answers[0].items()})
    accuracies = {work.shot: [answers[0]["accuracy"]]} if work.kind == "images" else {}
    return Timing(max(answer["seconds"] for answer in answers) / work.copies, accuracies)
