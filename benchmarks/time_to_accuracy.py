"""The CPU time that kshot needs for the accuracy that EasyFSL's tutorial recipe reaches in 20 CPU minutes.

    python -m benchmarks.time_to_accuracy MINI_IMAGENET --out DIR

EasyFSL trains Conv64 as its tutorial on episodic training does, with the drops of the learning rate at the same shares
of the time. Only its training is timed. Its scores are kept in DIR, and are not computed again.

kshot runs the fast recipe at 48 px and without flips, with ever more epochs until it has passed both scores. Its time
is that of the whole command, with an empty cache: starting, decoding, training, testing and the report.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
from easyfsl.methods import PrototypicalNetworks

from benchmarks.side_by_side import peer
from benchmarks.side_by_side.work import SHOTS, TEST_EPISODES, Work, network

SECONDS = 20 * 60
DROPS = (0.6, 0.8)  # the tutorial's are at epochs 120 and 160 of 200
EPOCHS = (0.25, 0.5, 1, 2, 4)


def easyfsl_scores(data: Path) -> dict[str, float]:
    """Its accuracy on the test classes, by the number of shots."""
    torch.set_num_threads(1)
    random.seed(0)
    work = Work("training", str(data), "", episodes=0, way=5, shot=5, query=10, loader_workers=0)
    backbone = network("conv64")
    model = PrototypicalNetworks(backbone).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)
    episodes = peer.episode_loader(work, peer.image_set(work, "train"), work.shot, 10**9)
    started = time.process_time()
    for number, (support, support_labels, query, query_labels, _) in enumerate(episodes):
        share = (time.process_time() - started) / SECONDS
        if share >= 1:
            print(f"EasyFSL trained on {number:,} episodes.")
            break
        optimizer.param_groups[0]["lr"] = 0.01 * 0.1 ** sum(share >= drop for drop in DROPS)
        optimizer.zero_grad()
        model.process_support_set(support, support_labels)
        torch.nn.functional.cross_entropy(model(query), query_labels).backward()
        optimizer.step()
    features = peer.embedded(work, backbone, "test")
    return {str(shot): peer.accuracy(work, features, shot, TEST_EPISODES) for shot in SHOTS}


def kshot_scores(data: Path, epochs: float) -> tuple[dict[str, float], float]:
    """The same scores, and the CPU seconds of the command and of all its processes."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    changes = ["seeds=1", f"train.pretrain.epochs={epochs}", "test.tasks=[closed_set]"]
    changes += ["datasets.mini.image_size=48", "train.pretrain.sizes=[]", "backbone.average_flips=false"]
    changes += ["methods.Posterior.rejector=null", f"test.episodes={TEST_EPISODES}"]
    before = spent()
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as hashes:
        command = [sys.executable, "-m", "kshot", "run", "fast-mini-short", "--runner", "local"]
        command += ["--data", str(data), "--out", out, *(word for change in changes for word in ("--set", change))]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"KSHOT_HASH_CACHE": hashes})
        summary = pd.read_csv(Path(out, "report", "summary.csv")).query("metric == 'accuracy'")
    return dict(zip(summary["shot"].astype(str), summary["mean"], strict=True)), spent() - before


def in_words(scores: dict[str, float]) -> str:
    return " / ".join(f"{100 * scores[str(shot)]:.1f}" for shot in SHOTS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    kept = options.out / "easyfsl.json"
    if not kept.exists():
        options.out.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(easyfsl_scores(options.data)))
    to_pass = json.loads(kept.read_text())
    print(f"EasyFSL: {in_words(to_pass)} in {SECONDS} s", flush=True)
    for epochs in EPOCHS:
        scores, seconds = kshot_scores(options.data, epochs)
        print(f"kshot, {epochs} epochs: {in_words(scores)} in {seconds:.0f} s, {SECONDS / seconds:.1f}x less")
        if all(scores[shot] >= to_pass[shot] for shot in to_pass):
            break


if __name__ == "__main__":
    main()
