"""Time kshot, EasyFSL and a loop tuned by hand, in turn, on real miniImageNet. It needs Linux and a quiet machine.

    python -m benchmarks.side_by_side MINI_IMAGENET [ROW ...] [--study-episodes N]

Each contender runs in a new process on the same cores. A CPU row has one core, as a job of a study does, and
EasyFSL's loader worker shares it. The study has two. Both are timed in CPU seconds, and a short timing is the
median of three.
"""

import argparse
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch

from benchmarks.side_by_side import floor, ours, timing
from benchmarks.side_by_side.work import TEST_EPISODES, Work
from kshot_reports.statistics import interval
from kshot_trainables.core.hardware import Machine, environment

CONTENDERS = {"ours": "kshot", "peer": "EasyFSL", "by_hand": "by hand"}
_PEER_EPISODES_FROM_IMAGES = 50  # it embeds each episode anew, so its time is in proportion to their number


def rows(data: Path, scratch: str, study_episodes: int) -> dict[str, Work]:
    """The work of each row, by the row's name."""
    work = partial(Work, data=str(data), scratch=scratch)
    gpu = partial(work, "training", episodes=200, device="cuda", cores=os.cpu_count(), loader_workers=16)
    on_a_gpu = {
        "gpu-30way": gpu(way=30),
        "gpu-five-seeds": gpu(copies=5, loader_workers=3),  # as with --workers 5
        "gpu-resnet12": gpu(backbone="resnet12"),
    }
    in_each_precision = {
        "5way": work("training", episodes=4, shot=1),
        "20way": work("training", episodes=1, way=20),
        "resnet12": work("training", episodes=1, shot=1, query=5, backbone="resnet12"),
        "embedding": work("embedding", episodes=1),
        "images": work("images", episodes=TEST_EPISODES),
    }
    return {
        **in_each_precision,
        **{f"{name}-float32": replace(each, precision="float32") for name, each in in_each_precision.items()},
        "images-embedded-once": work("images", episodes=TEST_EPISODES, peer_embeds_once=True),
        "features": work("features", episodes=TEST_EPISODES),
        **on_a_gpu,
        **{f"{name}-tuned": replace(each, cuda_kernels="tuned") for name, each in on_a_gpu.items()},
        "study": work("study", episodes=study_episodes, shot=1, cores=2),
    }


def as_given_to(contender: str, work: Work) -> Work:
    """The work with the fields that this contender ignores set to fixed values, so that rows share measurements."""
    if contender == "peer":
        if work.kind == "images" and not work.peer_embeds_once:
            work = replace(work, episodes=_PEER_EPISODES_FROM_IMAGES)
        return replace(work, cuda_kernels="stock", precision="float32")
    if contender == "by_hand":
        work = replace(work, cuda_kernels="stock")
    precision = Machine.choose(work.device, work.precision).precision
    return replace(work, peer_embeds_once=False, precision=precision)


def describe_accuracy(shot: int, values: list[float]) -> str:
    mean, ci95 = interval([100 * value for value in values])
    if len(values) == 1:
        return f"{shot}-shot {mean:.2f}"
    return f"{shot}-shot {mean:.2f} ± {ci95:.2f}"


def show(row: str, work: Work) -> None:
    """Measure one row for each contender, and print it."""
    our_work = as_given_to("ours", work)
    print(f"{row}, in {our_work.precision}:", flush=True)
    seconds = {}
    for name, label in CONTENDERS.items():
        given = as_given_to(name, work)
        measured = timing.measure(name, given)
        # A training row gives the time of one episode, and any other row that of all its episodes.
        seconds[name] = measured.seconds / given.episodes
        if work.kind != "training":
            seconds[name] *= work.episodes
        notes = [describe_accuracy(shot, values) for shot, values in measured.accuracies.items()]
        if measured.elapsed:
            notes.append(f"({measured.elapsed:.0f} s passed)")
        print(f"  {label:8} {seconds[name]:9.4f} s {seconds[name] / seconds['ours']:6.2f}x", *notes, flush=True)
    if work.kind == "training" and work.device == "cpu":
        peak = floor.peak(work)
        share = floor.operations(work) / seconds["ours"] / peak
        print(f"  as direct convolutions, kshot's is {share:.0%} of the core's peak of {peak / 1e9:.0f} GFLOP/s")
    if work.kind == "study":
        show_study_details(our_work)


def show_study_details(work: Work) -> None:
    """Print the memory that kshot's study took for images, and time two commands that have nothing to compute."""
    read, held = timing.measure("ours", work).image_bytes
    print(f"  kshot's jobs read {read / 1e6:.0f} MB of images between them, from {held / 1e6:.0f} MB of memory")
    commands = {"the same command again": ours.study_arguments(work), "--help": ["--help"]}
    for label, arguments in commands.items():
        times = [timing.run([[*timing.KSHOT, *arguments]], work, Path(work.scratch, "study-cache")) for _ in range(3)]
        print(f"  {label}: {median(times):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="miniImageNet as train/, val/ and test/ class folders")
    parser.add_argument("rows", nargs="*", help="run only the rows whose names start with one of these")
    parser.add_argument("--study-episodes", type=int, default=30)
    options = parser.parse_args()
    if not all((options.data / split).is_dir() for split in ("train", "val", "test")):
        parser.error(f"{options.data} lacks train/, val/ or test/")
    print(environment("cuda" if torch.cuda.is_available() else "cpu"))
    with TemporaryDirectory() as scratch:
        every = rows(options.data.absolute(), scratch, options.study_episodes)
        for prefix in options.rows:
            if not any(row.startswith(prefix) for row in every):
                parser.error(f"there is no row {prefix}. The rows: {', '.join(every)}")
        for row, work in every.items():
            if options.rows and not row.startswith(tuple(options.rows)):
                continue
            if work.device == "cuda" and not torch.cuda.is_available():
                print(f"{row}: not measured, because there is no GPU")
            else:
                show(row, work)


if __name__ == "__main__":
    main()
