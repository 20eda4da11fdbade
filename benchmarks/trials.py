"""What a trial costs beyond its own work, as a search grows to 2,000 trials.

    python benchmarks/trials.py [TRIALS] [--runner ray|local] [--sampler tpe|random]

One `kshot run` with one worker and MLflow on SQLite. Each trial scores five episodes of 16 features. Its overhead is
the time from its start to the next one's, less its own time: the search, Tune, the result file, the index, and whatever
MLflow's writer takes from the other core. Then `status` and `report` are timed as commands.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

KSHOT = [sys.executable, "-m", "kshot"]
PARTS = 4


def write_study(folder: Path, trials: int, sampler: str) -> None:
    chance, labels = np.random.default_rng(0), np.repeat(np.arange(25), 20)
    np.savez(
        folder / "f.npz", features=chance.normal(size=(25, 16))[labels] + chance.normal(size=(500, 16)), labels=labels
    )
    search = {"trials": trials, "seeds": 1, "sampler": sampler, "maximize": "closed_set/5way-5shot/accuracy"}
    study = {
        "datasets": {"random": {"type": "features", "path": "f.npz"}},
        "methods": {"Matching": {"head": "matching"}},
        "test": {"shot": 5, "episodes": 5},
        "search": search | {"space": {"head.temperature": {"low": 0.01, "high": 10, "log": True}}},
    }
    (folder / "study.yaml").write_text(json.dumps(study))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="?", type=int, default=2000)
    parser.add_argument("--runner", default="ray")
    parser.add_argument("--sampler", default="tpe")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, memory, started = Path(name), [], time.time()
        write_study(folder, options.trials, options.sampler)
        quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = [*KSHOT, "run", "study.yaml", "--out", "out", "--runner", options.runner, "--workers", "1"]
        process = psutil.Popen(command, **quiet)
        while process.poll() is None:
            memory.append((time.time(), process.memory_info().rss))
            time.sleep(0.5)
        if process.returncode:
            sys.exit("The study failed.")
        print(f"{options.trials} trials, {options.runner}, {options.sampler}: {time.time() - started:.0f} s in all")
        results = (json.loads(path.read_text()) for path in folder.glob("out/results/*.json"))
        starts, own = np.array(sorted((result["started"], result["seconds"]) for result in results)).T
        for part in np.array_split(np.arange(len(starts) - 1), PARTS):
            overhead = (starts[part + 1] - starts[part] - own[part]).mean()
            resident = np.interp(starts[part[-1]], *np.array(memory).T)
            print(
                f"  trials {part[0]:4} to {part[-1]:4}: {1000 * overhead:3.0f} ms each, driver {resident / 1e6:.0f} MB"
            )
        for verb in ("status", "report"):
            started = time.time()
            subprocess.run([*KSHOT, verb, "out"], check=True, **quiet)
            print(f"  {verb}: {time.time() - started:.1f} s")


if __name__ == "__main__":
    main()
