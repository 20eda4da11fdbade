"""From the records of one or more study folders to the findings that a report is made of."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from kshot.errors import InputError
from kshot.index import ArmRecord, Index, SearchRecord, describe, label_of, show
from kshot.store import Store
from kshot_reports.findings import Cell, Findings, Row, Search, SeedDetails, Trial
from kshot_spaces import paths
from kshot_trainables.result import Result
from kshot_trainables.tasks import Metric


@dataclass(frozen=True)
class _Entry:
    """An arm as one folder holds it."""

    store: Store
    index: Index
    arm: ArmRecord
    results: dict[int, Result | None]  # by seed
    stores: dict[int, Store] = field(default_factory=dict)  # after pooling, where each complete seed lies

    @property
    def name(self) -> str:
        return f"{self.arm.dataset}, {self.arm.label}"

    @property
    def data(self) -> list[str]:
        return [split.fingerprint for split in self.index.datasets[self.arm.dataset].splits.values()]


def collect(stores: list[Store]) -> Findings:
    entries, indexes = [], []
    for store in stores:
        indexes.append(index := store.index())
        for arm in index.arms:
            results = [store.result(key) for key in arm.runs] or [None] * len(index.seeds)
            entries.append(_Entry(store, index, arm, dict(zip(index.seeds, results, strict=True))))
    by_row: dict[tuple[str, str], list[_Entry]] = {}
    by_dataset: dict[str, list[_Entry]] = {}
    for entry in entries:
        by_row.setdefault((entry.arm.dataset, entry.arm.label), []).append(entry)
        by_dataset.setdefault(entry.arm.dataset, []).append(entry)
    for first, *others in by_dataset.values():
        for other in others:
            _refuse_to_merge(first, other, f"data set {first.arm.dataset!r}", images=first.data == other.data)
    pooled = [_pool(group) for group in by_row.values()]
    rows = [_row(entry) for entry in pooled]
    return Findings(
        title=" + ".join(_unique(index.name for index in indexes)),
        description=" ".join(_unique(index.description for index in indexes)).strip(),
        rows=rows,
        captions={
            (dataset, task): _caption(group, [row for row in rows if row.dataset == dataset], task)
            for dataset, group in by_dataset.items()
            for task in _unique(test.task for entry in group for test in entry.arm.tests)
        },
        problems=_unique(problem for entry in pooled for problem in _problems(entry)),
        provenance=_provenance(entries),
    )


def _unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _either(values: Iterable[object]) -> str:
    return " or ".join(_unique(map(str, values)))


def _refuse_to_merge(first: _Entry, other: _Entry, what: str, **agree: bool) -> None:
    if differences := [aspect.replace("_", " ") for aspect, same in agree.items() if not same]:
        raise InputError(
            f"{first.store.folder} and {other.store.folder} both have the {what}, with different {differences[0]}. "
            "Change its label in one study and run that again, which trains nothing."
        )


def _pool(group: list[_Entry]) -> _Entry:
    """Folders that hold the same row pool their seeds. One whose search has no winner yet adds only missing seeds."""
    first = next((entry for entry in group if entry.arm.runs), group[0])
    results: dict[int, Result | None] = {}
    stores: dict[int, Store] = {}
    for entry in group:
        done = {seed: result for seed, result in entry.results.items() if result and result.state == "complete"}
        machines = {str(result.job["machine"]) for result in [*results.values(), *done.values()] if result}
        _refuse_to_merge(
            first,
            entry,
            f"method {first.arm.label!r}",
            settings=entry.arm.settings in ({}, first.arm.settings),
            tests=entry.arm.tests == first.arm.tests,
            precisions_or_devices=len(machines) <= 1,
            results=all(other.metrics in ({}, done[seed].metrics) for seed in done if (other := results.get(seed))),
        )
        results = (
            entry.results
            | {seed: result for seed, result in results.items() if result or seed not in entry.results}
            | done
        )
        stores |= dict.fromkeys(done, entry.store)
    return replace(first, results=dict(sorted(results.items())), stores=stores)


def _row(entry: _Entry) -> Row:
    arm, results = entry.arm, entry.results
    complete = {seed: result for seed, result in results.items() if result and result.state == "complete"}
    values, dashes = {}, {}
    for metric, reason in arm.cells.items():
        cell = Cell(*Metric.parse(metric))
        if reason:
            dashes[cell] = reason
        else:
            values[cell] = {s: complete[s].metrics[metric] if s in complete else math.nan for s in results}
    return Row(
        dataset=arm.dataset,
        method=arm.method,
        label=arm.label,
        line=label_of(arm.method, arm.grid),
        grid={path: value if type(value) in (int, float) else show(value) for path, value in arm.grid.items()},
        values=values,
        dashes=dashes,
        settings={path: show(value) for path, value in paths.flatten(arm.settings).items()},
        curves={seed: result.curves for seed, result in complete.items()},
        search=_search(arm.search) if arm.search else None,
        details=partial(_details, entry),
    )


def _details(entry: _Entry) -> Iterator[SeedDetails]:
    names = entry.index.datasets[entry.arm.dataset].splits["test"].classes
    for seed, result in entry.results.items():
        if result and result.state == "complete":
            if (details := entry.stores[seed].details(result.key)) is None:
                raise InputError(
                    f"{entry.stores[seed].folder / 'details'} lacks a file. Run the study again to restore it."
                )
            episodes = {Cell(*Metric.parse(metric)): values for metric, values in details.episodes.items()}
            classes = {
                Cell(*Metric.parse(m)): list(zip(names, *counts, strict=True)) for m, counts in details.classes.items()
            }
            yield SeedDetails(seed, episodes, classes)


def _search(record: SearchRecord) -> Search:
    trials = [Trial(t.number, t.state, t.score, t.params, describe(t.params, digits=3), t.cause) for t in record.trials]
    return Search(record.objective, trials, record.best if record.finished else None)


def _problems(entry: _Entry) -> Iterable[str]:
    search = entry.arm.search
    for trial in search.trials if search else ():
        for result in map(entry.store.result, trial.runs if trial.state == "failed" else ()):
            if result and result.state == "crashed":
                yield f"{entry.name}, trial {trial.number}, crashed: {result.cause}"
    if search and not search.finished:
        ended = sum(trial.state != "open" for trial in search.trials)
        yield f"{entry.name}: its search has ended {ended} of {search.budget} trials."
    elif search and search.best is None:
        cause = next(trial.cause for trial in search.trials if trial.state == "failed")
        yield f"{entry.name}: no trial of its search completed. The first to fail: {cause}"
    else:
        if missing := [str(seed) for seed, result in entry.results.items() if not result]:
            yield f"{entry.name}: no result yet for seed {', '.join(missing)}."
        for seed, result in entry.results.items():
            if result and result.state != "complete":
                yield f"{entry.name}, seed {seed}, {result.state}: {result.cause}"


def _caption(group: list[_Entry], rows: list[Row], task: str) -> str:
    tests = [test for entry in group for test in entry.arm.tests if test.task == task]
    seeds = sorted({len(values) for row in rows for values in row.values.values()})
    sentences = [
        "In percent, from one seed, so there is no interval."
        if seeds == [1]
        else f"In percent: mean ± 95% interval (Student's t) over {_either(seeds)} seeds.",
        f"Each seed trains anew and draws its own {_either(f'{test.episodes:,}' for test in tests)} test episodes, "
        f"with {_either(test.query for test in tests)} queries a class"
        + (f" and {_either(test.unknown for test in tests)} unknown classes." if task == "open_set" else "."),
    ]
    if all(test.noise for test in tests):  # otherwise the rows' labels say which have it
        sentences.append(
            f"Support images carry noise: {_either(describe(t.noise.document()) for t in tests if t.noise)}."
        )
    if larger := _unique(e.arm.label for e in group if paths.get(e.arm.settings, ["train", "classes"]) == "train+val"):
        sentences.append(f"Trained on the validation classes too: {', '.join(larger)}.")
    sentences += filter(None, _unique(entry.index.datasets[entry.arm.dataset].note for entry in group))
    if budgets := sorted({entry.arm.search.budget for entry in group if entry.arm.search}):
        which = "each method" if all(entry.arm.search for entry in group) else "each searched method"
        sentences.append(f"Settings are the best of {_either(budgets)} trials for {which}, on validation classes.")
    return " ".join(sentences)


def _provenance(entries: list[_Entry]) -> dict[str, str]:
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
