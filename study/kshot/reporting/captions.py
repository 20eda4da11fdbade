"""What a report says of how its numbers were obtained."""

from collections.abc import Iterable
from string import Template

from kshot.storage.index import DatasetRecord, describe, show
from kshot.storage.merging import Entry
from kshot_reports.findings import FEWER_EPISODES
from kshot_reports.task_facts import TaskFacts
from kshot_spaces import paths
from kshot_trainables.core.files import digest
from kshot_trainables.core.result import Result
from kshot_trainables.core.tasks import AnyTest, Test


def unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _either(values: Iterable[object]) -> str:
    return " or ".join(unique(map(str, values)))


def _values_in_words(tests: list[AnyTest], record: DatasetRecord) -> dict[str, str]:
    """What each $name in a task's caption stands for. Where rows differ, it is "this or that"."""
    found: dict[str, list[str]] = {}
    for test in tests:
        values = test.document()
        if isinstance(test, Test):
            values["episodes"] = f"{test.episodes:,}"
            values |= test.own.settings if test.own else {}
        for name, value in values.items():
            found.setdefault(name, []).append(show(value))
    scored = record.scored(tests[0].task)
    novel = len(record.splits["test"].classes)
    of_the_data = {"images": f"{scored.images:,}", "base": len(scored.classes) - novel, "novel": novel}
    of_the_data |= record.settings.get("tail") or {}
    words = {name: str(value) for name, value in of_the_data.items()}
    return words | {name: _either(values) for name, values in found.items()}


def _of_tests(group: list[Entry], tests: list[AnyTest], facts: TaskFacts) -> list[str]:
    trained = [_trains_a_backbone(entry) for entry in group]
    if all(trained):
        trains = "trains anew and "
    elif any(trained):
        trains = "trains anew, where a method trains, and "
    else:
        trains = ""
    tested = Template(facts.caption).safe_substitute(_values_in_words(tests, group[0].dataset))
    sentences = [f"Each seed {trains}{tested}"]
    own_tasks = [test.own for test in tests if isinstance(test, Test) and test.own]
    if own_tasks:
        described = (f"{own.type} ({describe(own.settings)})" if own.settings else own.type for own in own_tasks)
        sentences.append(f"The task is {_either(described)}.")
    noises = [test.noise for test in tests if isinstance(test, Test) and test.noise]
    if len(noises) == len(tests):  # otherwise the rows' labels or the table's notes say which have it
        described = (describe(noise.model_dump(exclude_none=True)) for noise in noises)
        sentences.append(f"Support images carry noise: {_either(described)}.")
    return sentences + _of_imbalances(tests)


def _of_imbalances(tests: list[AnyTest]) -> list[str]:
    imbalances = [f"{test.imbalance:g}" for test in tests if isinstance(test, Test) and test.imbalance]
    if not imbalances:
        return []
    opening = "The queries are imbalanced:" if len(imbalances) == len(tests) else "Where the queries are imbalanced,"
    return [
        f"{opening} their total is the same, but a Dirichlet distribution of concentration {_either(imbalances)} "
        "divides them among the classes."
    ]


def _of_searches(group: list[Entry]) -> str:
    sentences = []
    if searches := [entry.variant.search for entry in group if entry.variant.search]:
        which = "each method" if len(searches) == len(group) else "each searched method"
        trials = sorted(search.budget for search in searches)
        seeds = sorted(search.seeds for search in searches)
        sentences.append(
            f"Settings are the best of {_either(trials)} trials for {which}, each scored on validation classes with "
            f"{_either(seeds)} other seed{'s' if seeds[-1] > 1 else ''}."
        )
    if earlier := [entry for entry in group if entry.trials_before]:
        which = "each method" if len(earlier) == len(group) else ", ".join(unique(e.variant.method for e in earlier))
        trials = sorted(entry.trials_before for entry in earlier)
        sentences.append(
            f"The settings of {which} start from the best of {_either(trials)} trials in an earlier study."
        )
    return " ".join(sentences) or "This study searched no setting."


def _trains_a_backbone(entry: Entry) -> bool:
    train = entry.variant.settings.get("train")
    return not train or bool(train["episodes"] or train["pretrain"])


def _of_starts(group: list[Entry]) -> list[str]:
    """Where training did not improve on a backbone that had already learned something."""
    kept, worse, not_pretrained = [], [], []
    for entry in group:
        results = [result for result in entry.results.values() if result and result.state == "complete"]
        trained = [result for result in results if result.job["method"]["train"]["episodes"]]
        if seeds := sum(result.chosen_episode == 0 for result in trained):
            kept.append(f"{entry.variant.label} ({seeds} of {len(results)} seeds)")
        if seeds := sum(map(_ends_below_its_start, trained)):
            worse.append(f"{entry.variant.label} ({seeds} of {len(results)} seeds)")
        if seeds := sum(map(_pretraining_kept_its_start, results)):
            not_pretrained.append(f"{entry.variant.label} ({seeds} of {len(results)} seeds)")
    sentences = []
    if not_pretrained:
        sentences.append(
            "Pre-training did not improve the starting weights on validation classes, and so left them as they were: "
            f"{', '.join(unique(not_pretrained))}."
        )
    if kept:
        sentences.append(
            "Tested with the starting weights, which no episode improved on validation classes: "
            f"{', '.join(unique(kept))}."
        )
    if worse:
        sentences.append(
            "Lower on validation classes after training than at the start, where a part was still random and so could "
            f"not be tested: {', '.join(unique(worse))}."
        )
    return sentences


def _pretraining_kept_its_start(result: Result) -> bool:
    scores = dict(result.curves.get("pretraining_validation", []))
    return 0 in scores and scores[0] == max(scores.values())


def _ends_below_its_start(result: Result) -> bool:
    scores = dict(result.curves.get("validation", []))
    return 0 in scores and scores[0] > scores[result.chosen_episode or 0]


def _runs_of(seeds: list[int]) -> str:
    """Three or more in a row are written as a range."""
    if len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1:
        return f"{seeds[0]} to {seeds[-1]}"
    return ", ".join(map(str, seeds))


def fingerprint(record: DatasetRecord) -> str:
    """Of the content of all splits."""
    return digest({name: split.fingerprint for name, split in record.splits.items()})[:12]


def caption(group: list[Entry], task: str, facts: TaskFacts) -> str:
    """For the pooled entries of one data set."""
    group = [entry for entry in group if any(test.task == task for test in entry.variant.tests)]
    tests = [test for entry in group for test in entry.variant.tests if test.task == task]
    record = group[0].dataset
    size = record.settings.get("image_size")
    sentences = [
        f"Seeds: {_either(_runs_of(list(entry.results)) for entry in group)}.",
        *_of_tests(group, tests, facts),
        f"Images are {size} px." if size else "The features were supplied, and are the same for every seed.",
        f"Data fingerprint: {fingerprint(record)}.",
    ]
    if record.train_on:
        sentences.insert(0, f"The models are trained, validated and searched on {record.train_on}.")
    if any(entry.variant.fewer_episodes for entry in group):
        sentences.append(FEWER_EPISODES)
    if larger := unique(
        e.variant.label for e in group if paths.get(e.variant.settings, ["train", "classes"]) == "train+val"
    ):
        sentences.append(f"Trained on the validation classes too: {', '.join(larger)}.")
    sentences += _of_starts(group)
    sentences += filter(None, unique(entry.dataset.note for entry in group))
    return " ".join([*sentences, _of_searches(group)])


def provenance(entries: list[Entry]) -> dict[str, str]:
    facts: dict[str, dict[str, None]] = {}
    for entry in entries:
        record = entry.dataset
        known = {
            f"{entry.variant.dataset}, {name}": f"{len(split.classes):,} classes, {split.images:,} images, "
            f"fingerprint {split.fingerprint[:12]}"
            for name, split in record.splits.items()
        }
        known[f"{entry.variant.dataset}, fingerprint"] = fingerprint(record)
        known[f"{entry.variant.dataset}, settings"] = describe(
            {k: v for k, v in record.settings.items() if k != "path" and (k, v) != ("train_on", None)}
        )
        if record.ignored_files:
            known[f"{entry.variant.dataset}, left out"] = f"{record.ignored_files:,} files that are no image of a class"
        for result in filter(None, entry.results.values()):
            for name, value in (result.job["machine"] | result.environment).items():
                facts.setdefault(name, {}).update(dict.fromkeys(value.split("; ")))
        for name, value in known.items():
            facts.setdefault(name, {})[value] = None
    return {name: "; ".join(values) for name, values in facts.items()}
