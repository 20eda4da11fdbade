"""What a report says of how its numbers were obtained."""

from collections.abc import Iterable

from kshot.index import DatasetRecord, describe
from kshot.pooling import Entry
from kshot_spaces import paths
from kshot_trainables.tasks import PROTOCOLS, ProtocolTest, Test


def unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _either(values: Iterable[object]) -> str:
    return " or ".join(unique(map(str, values)))


def _of_episodes(tests: list[Test]) -> list[str]:
    sentences = [
        f"Each seed trains anew and draws its own {_either(f'{test.episodes:,}' for test in tests)} test episodes, "
        f"with {_either(test.query for test in tests)} queries a class"
        + (f" and {_either(test.unknown for test in tests)} unknown classes." if tests[0].task == "open_set" else ".")
    ]
    if all(test.noise for test in tests):  # otherwise the rows' labels say which have it
        noises = _either(describe(test.noise.document()) for test in tests if test.noise)
        sentences.append(f"Support images carry noise: {noises}.")
    return sentences


def _of_a_protocol(tests: list[ProtocolTest], record: DatasetRecord) -> list[str]:
    scored = record.scored(tests[0].task)
    if tests[0].task == "long_tail":
        tail = record.settings["tail"]
        return [
            f"Each seed trains anew on the same images, and scores the same {scored.images:,}. Many is over "
            f"{tail['many']} training images, and few is under {tail['few']}."
        ]
    novel = len(record.splits["test"].classes)
    return [
        f"Each seed trains anew, and scores {scored.images:,} images of {len(scored.classes) - novel} base and "
        f"{novel} novel classes after each of {_either(test.draws for test in tests)} support draws."
    ]


def caption(group: list[Entry], task: str) -> str:
    """For the pooled entries of one data set."""
    tests = [test for entry in group for test in entry.arm.tests if test.task == task]
    seeds, record = sorted({len(entry.results) for entry in group}), group[0].dataset
    size = record.settings.get("image_size")
    sentences = [
        "In percent, from one seed, so there is no interval."
        if seeds == [1]
        else f"In percent: mean ± 95% interval (Student's t) over {_either(seeds)} seeds.",
        *(
            _of_a_protocol([test for test in tests if isinstance(test, ProtocolTest)], record)
            if task in PROTOCOLS
            else _of_episodes([test for test in tests if isinstance(test, Test)])
        ),
        f"Images are {size} px." if size else "The features were supplied, and are the same for every seed.",
    ]
    if larger := unique(e.arm.label for e in group if paths.get(e.arm.settings, ["train", "classes"]) == "train+val"):
        sentences.append(f"Trained on the validation classes too: {', '.join(larger)}.")
    sentences += filter(None, unique(entry.dataset.note for entry in group))
    if budgets := sorted({entry.arm.search.budget for entry in group if entry.arm.search}):
        which = "each method" if all(entry.arm.search for entry in group) else "each searched method"
        sentences.append(f"Settings are the best of {_either(budgets)} trials for {which}, on validation classes.")
    return " ".join(sentences)


def provenance(entries: list[Entry]) -> dict[str, str]:
    facts: dict[str, dict[str, None]] = {}
    for entry in entries:
        record = entry.dataset
        known = {
            f"{entry.arm.dataset}, {name}": f"{len(split.classes):,} classes, {split.images:,} images, "
            f"fingerprint {split.fingerprint[:12]}"
            for name, split in record.splits.items()
        }
        known[f"{entry.arm.dataset}, settings"] = describe({k: v for k, v in record.settings.items() if k != "path"})
        if record.ignored_files:
            known[f"{entry.arm.dataset}, left out"] = f"{record.ignored_files:,} files that are no image of a class"
        for result in filter(None, entry.results.values()):
            for name, value in (result.job["machine"] | result.environment).items():
                facts.setdefault(name, {}).update(dict.fromkeys(value.split("; ")))
        for name, value in known.items():
            facts.setdefault(name, {})[value] = None
    return {name: "; ".join(values) for name, values in facts.items()}
