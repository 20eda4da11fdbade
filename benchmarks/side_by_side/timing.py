"""Start a contender's processes on their cores, and measure the time and memory that they take."""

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
_SECONDS_BETWEEN_SAMPLES = 0.2
_SAMPLES_BETWEEN_THOSE_OF_MEMORY = 25  # which are slow


@dataclass
class Timing:
    seconds: float  # CPU time, or for a GPU's row the time that passed
    accuracies: Accuracies = field(default_factory=dict)
    elapsed: float = 0  # the seconds that passed during a study
    image_bytes: tuple[int, int] = (0, 0)  # the largest sample of `_image_bytes`


def run(commands: list[list[str]], work: Work, cache: Path, watch: Callable[[int], None] = lambda _: None) -> float:
    """Run the commands side by side, and give the seconds until the last has ended.

    `cache` is where kshot remembers the hashes of files. `watch` is called meanwhile, with the first process's id.
    """
    cores = sorted(os.sched_getaffinity(0))[-work.cores :]
    path = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "KSHOT_HASH_CACHE": str(cache), "OMP_NUM_THREADS": "1"}
    log = Path(work.scratch, "log")
    with log.open("w") as output, contextlib.ExitStack() as undo:
        options = {"cwd": work.scratch, "env": environment, "stdout": output, "stderr": output}
        started = time.perf_counter()
        processes = []
        for command in commands:
            processes.append(subprocess.Popen(command, preexec_fn=lambda: os.sched_setaffinity(0, cores), **options))
            undo.callback(processes[-1].terminate)
        while True:
            codes = [process.poll() for process in processes]  # None while a process runs
            if any(codes) or None not in codes:
                break
            watch(processes[0].pid)
            time.sleep(0.01)
    if any(codes):
        sys.exit(f"{' '.join(commands[0])} failed:\n{log.read_text()[-3000:]}")
    return time.perf_counter() - started


def _image_bytes(driver: int) -> tuple[int, int]:
    """The bytes of images that the driver's workers have read between them, and the memory that those take."""
    maps = []
    for process in psutil.Process(driver).children(recursive=True):
        title = process.name() + "".join(process.cmdline()[:1])
        if "Trainable" in title:
            maps += [each for each in process.memory_maps() if each.path.endswith(".images.npy")]
    return sum(each.rss for each in maps), sum(each.pss for each in maps)


class _Usage:
    """Samples what a process and its descendants use. The system's own total would miss some of Ray's."""

    def __init__(self) -> None:
        self.cpu_seconds: dict[psutil.Process, float] = {}
        self.image_bytes = (0, 0)
        self._samples = 0
        self._next_sample = time.monotonic()

    def watch(self, driver: int) -> None:
        if time.monotonic() < self._next_sample:
            return
        self._next_sample = time.monotonic() + _SECONDS_BETWEEN_SAMPLES
        self._samples += 1
        with contextlib.suppress(psutil.Error):  # a process may end while it is read
            root = psutil.Process(driver)
            for process in [root, *root.children(recursive=True)]:
                times = process.cpu_times()
                self.cpu_seconds[process] = times.user + times.system
            if self._samples % _SAMPLES_BETWEEN_THOSE_OF_MEMORY == 0:
                self.image_bytes = max(self.image_bytes, _image_bytes(driver))


def _contender(name: str, work: Work, answer: Path) -> list[str]:
    return [sys.executable, "-m", "benchmarks.side_by_side.contender", name, json.dumps(asdict(work)), str(answer)]


def _study(name: str, work: Work, folder: Path) -> Timing:
    usage = _Usage()
    if name == "ours":
        elapsed = run([[*KSHOT, *ours.study_arguments(work)]], work, Path(work.scratch, "study-cache"), usage.watch)
        seeds = pd.read_csv(Path(work.scratch, "study", "report", "seeds.csv"))
        accuracies = seeds.groupby("shot")["value"].apply(list).to_dict()
    else:
        answer = folder / "answer.json"
        elapsed = run([_contender(name, work, answer)], work, folder, usage.watch)
        accuracies = {int(shot): values for shot, values in json.loads(answer.read_text()).items()}
    return Timing(sum(usage.cpu_seconds.values()), accuracies, elapsed, usage.image_bytes)


@cache
def measure(name: str, work: Work) -> Timing:
    """Time one contender.

    It finds nothing that an earlier one left, except images in the system's page cache and kshot's compiled kernels.
    """
    with TemporaryDirectory(dir=work.scratch) as folder:
        if work.kind == "study":
            return _study(name, work, Path(folder))
        files = [Path(folder, f"{copy}.json") for copy in range(work.copies)]
        run([_contender(name, work, file) for file in files], work, Path(folder))
        answers = [json.loads(file.read_text()) for file in files]
    accuracies = {work.shot: [answers[0]["accuracy"]]} if work.kind == "images" else {}
    return Timing(max(answer["seconds"] for answer in answers) / work.copies, accuracies)
