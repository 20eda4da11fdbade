"""What a report says of how its numbers were obtained."""

from collections.abc import Iterable

from kshot.index import describe
from kshot.pooling import Entry
from kshot_spaces import paths


def unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _either(values: Iterable[object]) -> str:
    return " or ".join(unique(map(str, values)))


def caption(group: list[Entry], task: str) -> str:
    """For the pooled entries of one data set."""
    tests = [test for entry in group for test in entry.arm.tests if test.task == task]
    seeds = sorted({len(entry.results) for entry in group})
    sentences = [
        "In percent, from one seed, so there is no interval."
        if seeds == [1]
        else f"In percent: mean ± 95% interval (Student's t) over {_either(seeds)} seeds.",
        f"Each seed trains anew and draws its own {_either(f'{test.episodes:,}' for test in tests)} test episodes, "
        f"with {_either(test.query for test in tests)} queries a class"
        + (f" and {_either(test.unknown for test in tests)} unknown classes." if task == "open_set" else "."),
        f"Images are {group[0].index.datasets[group[0].arm.dataset].settings['image_size']} px.",
    ]
    if all(test.noise for test in tests):  # otherwise the rows' labels say which have it
        sentences.append(
            f"Support images carry noise: {_either(describe(t.noise.document()) for t in tests if t.noise)}."
        )
    if larger := unique(e.arm.label for e in group if paths.get(e.arm.settings, ["train", "classes"]) == "train+val"):
        sentences.append(f"Trained on the validation classes too: {', '.join(larger)}.")
    sentences += filter(None, unique(entry.index.datasets[entry.arm.dataset].note for entry in group))
    if budgets := sorted({entry.arm.search.budget for entry in group if entry.arm.search}):
        which = "each method" if all(entry.arm.search for entry in group) else "each searched method"
        sentences.append(f"Settings are the best of {_either(budgets)} trials for {which}, on validation classes.")
    return " ".join(sentences)


def provenance(entries: list[Entry]) -> dict[str, str]:
    facts: dict[str, dict[str, None]] = {}
    for entry in entries:
        record = entry.index.datasets[entry.arm.dataset]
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
