"""The variants of one or more study folders, and the rules for merging them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from kshot.errors import InputError
from kshot.storage.index import DatasetRecord, Index, VariantRecord, label_of
from kshot.storage.store import Store
from kshot_trainables.core.result import Result
from kshot_trainables.core.tasks import AnyTest, Test


@dataclass(frozen=True)
class Entry:
    """A variant as one folder holds it."""

    store: Store
    index: Index
    variant: VariantRecord
    results: dict[int, Result | None]  # by seed
    stores: dict[int, Store] = field(default_factory=dict)  # after pooling, where each complete seed lies

    @property
    def name(self) -> str:
        return f"{self.variant.dataset}, {self.variant.label}"

    @property
    def dataset(self) -> DatasetRecord:
        return self.index.datasets[self.variant.dataset]

    @property
    def complete(self) -> dict[int, Result]:
        """The results of the final runs that completed, by seed."""
        return {seed: result for seed, result in self.results.items() if result and result.state == "complete"}

    @property
    def trials_before(self) -> int:
        """The number of trials with which an earlier study chose this variant's settings."""
        return self.index.file.get("searched_before", {}).get(self.variant.method, 0)

    @property
    def data(self) -> list[object]:
        """What must agree for results to be comparable."""
        return [*(split.fingerprint for split in self.dataset.splits.values()), self.dataset.settings.get("tail")]


def entries_of(store: Store, index: Index) -> Iterator[Entry]:
    """Each variant of a folder, with the results of its final runs. A run that has not ended has None."""
    for variant in index.variants:
        results = [store.result(key) for key in variant.runs] or [None] * len(index.seeds)
        yield Entry(store, index, variant, dict(zip(index.seeds, results, strict=True)))


def pooled(entries: list[Entry]) -> list[Entry]:
    """One entry for each row, or several if its folders ran other tests. A label must mean the same in every folder."""
    rows: dict[tuple[str, str], list[Entry]] = {}
    first_on_dataset: dict[str, Entry] = {}
    first_of_line: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        variant = entry.variant
        first = first_on_dataset.setdefault(variant.dataset, entry)
        if first.data != entry.data:
            raise _conflict(first, entry, f"data set {variant.dataset!r}", "images")
        # A shot-matched method's models share one line of the tables, where they would replace a plain method's values.
        line = label_of(variant.method, variant.grid)
        first = first_of_line.setdefault((variant.dataset, line), entry)
        if bool(first.variant.matched_shot) != bool(variant.matched_shot):
            raise _conflict(first, entry, f"method {line!r}", "training shots")
        rows.setdefault((variant.dataset, variant.label), []).append(entry)

    merged = []
    for row in rows.values():
        _check_alike(row)
        merged += [_pool_seeds(group) for group in _by_tests(row)]
    return merged


def _conflict(first: Entry, other: Entry, what: str, difference: str) -> InputError:
    return InputError(
        f"{first.store.folder} and {other.store.folder} both have the {what}, with different {difference}. "
        "Change its label in one study and run that again, which trains nothing."
    )


def _leading(row: list[Entry]) -> Entry:
    """The first entry that has final runs. One whose search has no winner yet has neither those nor settings."""
    return next((entry for entry in row if entry.variant.runs), row[0])


def _check_alike(row: list[Entry]) -> None:
    """The folders that hold one row must agree in its settings, its tests and its kind of machine."""
    first = _leading(row)
    method = f"method {first.variant.label!r}"
    test_of_column: dict[object, AnyTest] = {}
    imbalance_of_task: dict[str, float | None] = {}
    machines: set[str] = set()
    for entry in row:
        if entry.variant.settings not in ({}, first.variant.settings):
            raise _conflict(first, entry, method, "settings")
        for test in entry.variant.tests:
            if test_of_column.setdefault(test.metric(""), test) != test:
                raise _conflict(first, entry, method, "tests")
            if isinstance(test, Test) and imbalance_of_task.setdefault(test.task, test.imbalance) != test.imbalance:
                raise _conflict(first, entry, method, "imbalances")
        machines |= {str(result.job["machine"]) for result in entry.results.values() if result}
        if len(machines) > 1:
            raise _conflict(first, entry, method, "precisions or devices")


def _by_tests(row: list[Entry]) -> Iterator[list[Entry]]:
    """Group a row's tests by the folders that ran them. Each group has those folders' entries, cut to its tests."""
    folders_of_test: dict[AnyTest, list[int]] = {}
    for position, entry in enumerate(row):
        for test in entry.variant.tests:
            folders_of_test.setdefault(test, []).append(position)
    tests_of_folders: dict[tuple[int, ...], list[AnyTest]] = {}
    for test, positions in folders_of_test.items():
        tests_of_folders.setdefault(tuple(positions), []).append(test)
    for folders, tests in tests_of_folders.items():
        yield [_cut(row[position], tests) for position in folders]


def _cut(entry: Entry, tests: list[AnyTest]) -> Entry:
    prefixes = tuple(str(test.metric("-")).removesuffix("-") for test in tests)  # such as closed_set/5way-1shot/
    cells = {metric: reason for metric, reason in entry.variant.cells.items() if metric.startswith(prefixes)}
    return replace(entry, variant=entry.variant.model_copy(update={"tests": tests, "cells": cells}))


def _pool_seeds(group: list[Entry]) -> Entry:
    """One entry with the seeds of all. A complete run goes before any other, and two of one seed must agree."""
    first = _leading(group)
    results: dict[int, Result | None] = {}
    stores: dict[int, Store] = {}
    for entry in group:
        for seed, result in entry.results.items():
            earlier = results.get(seed)
            if result is None or result.state != "complete":
                results[seed] = earlier or result
                continue
            if earlier and earlier.metrics and not _agree(earlier, result, first.variant.cells):
                raise _conflict(first, entry, f"method {first.variant.label!r}", "results")
            results[seed] = result
            stores[seed] = entry.store
    return replace(first, results=dict(sorted(results.items())), stores=stores)


def _agree(one: Result, other: Result, metrics: Iterable[str]) -> bool:
    return all(one.metrics.get(metric) == other.metrics.get(metric) for metric in metrics)
