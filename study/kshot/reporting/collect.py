"""From the records of one or more study folders to the findings that a report is made of."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from kshot.errors import InputError
from kshot.reporting import leaderboard
from kshot.reporting.captions import caption, provenance, unique
from kshot.reporting.comparison import compare
from kshot.reporting.problems import problems
from kshot.reporting.winners import study_files
from kshot.storage.index import Index, SearchRecord, describe, label_of, show
from kshot.storage.merging import Entry, entries_of, pooled
from kshot.storage.store import Store
from kshot_reports.cell import Cell
from kshot_reports.findings import (
    TRANSDUCTIVE,
    Augmentation,
    Clouds,
    Findings,
    Row,
    Search,
    SeedDetails,
    Trial,
    episodes_mark,
)
from kshot_reports.task_facts import TaskFacts
from kshot_spaces import paths
from kshot_trainables.core.result import Result
from kshot_trainables.core.tasks import Column, Test

T = TypeVar("T")

_WHAT_MAKES_A_TEST_HARD = {"query", "unknown", "noise", "imbalance", "examples", "own"}


def collect(stores: list[Store]) -> Findings:
    indexes = [store.index() for store in stores]
    entries = [entry for store, index in zip(stores, indexes, strict=True) for entry in entries_of(store, index)]
    rows = pooled(entries)
    ranking = any(index.file.get("ranking") for index in indexes)
    shown = list(_rows(rows))
    if ranking:
        shown = [_for_a_ranking(row, entry) for row, entry in zip(shown, rows, strict=True)]
    detailed = {path.name.partition(".")[0] for store in stores for path in store.folder.glob("details/*")}
    tables = dict.fromkeys((entry.variant.dataset, test.task) for entry in rows for test in entry.variant.tests)
    tasks = _tasks(indexes)
    captions = {}
    for dataset, task in tables:
        on_the_data = [entry for entry in rows if entry.variant.dataset == dataset]
        captions[dataset, task] = caption(on_the_data, task, tasks[task])
    return Findings(
        title=" + ".join(unique(index.name for index in indexes)),
        description=" ".join(unique(index.description for index in indexes)).strip(),
        rows=shown,
        captions=captions,
        problems=problems(rows, detailed),
        provenance=provenance(entries),
        baseline=next(filter(None, (index.file.get("baseline") for index in indexes)), None),
        winners=study_files(rows),
        published=compare(rows, shown),
        tasks=tasks,
        trained_on={entry.variant.dataset: entry.dataset.train_on for entry in rows if entry.dataset.train_on},
        ranking=ranking,
    )


def _tasks(indexes: list[Index]) -> dict[str, TaskFacts]:
    """Of all folders. A task has every metric that one of them has, and a name must mean the same in each."""
    tasks: dict[str, TaskFacts] = {}
    for index in indexes:
        for name, task in index.tasks.items():
            known = tasks.setdefault(name, task)
            for metric in known.metrics.keys() & task.metrics.keys():
                first, other = known.metrics[metric], task.metrics[metric]
                if (first.higher_is_better, first.fraction) != (other.higher_is_better, other.fraction):
                    raise InputError(
                        f"The studies have different metrics under the name {name}/{metric}. Give one another `name` "
                        "and run its study again, which trains nothing."
                    )
            tasks[name] = replace(known, metrics=task.metrics | known.metrics)
    return tasks


def _cell(entry: Entry, text: str) -> Cell:
    """A protocol's way is the number of classes that it scores."""
    column = Column.parse(text)
    if entry.index.tasks[column.task].all_classes:
        column = column._replace(way=len(entry.dataset.scored(column.task).classes))
    return Cell(*column)


def _for_a_ranking(row: Row, entry: Entry) -> Row:
    """With the costs and the published figure of each test, under the cell of the metric that ranks it."""
    costs, figures = {}, {}
    for test in entry.variant.tests:
        cell = _cell(entry, str(test.metric(entry.index.tasks[test.task].main[0])))
        costs[cell] = leaderboard.costs(entry, test)
        if figure := leaderboard.figure(entry, test):
            figures[cell] = figure
    return replace(row, costs=costs, figures=figures)


def _rows(entries: list[Entry]) -> Iterator[Row]:
    """A row whose tests come from several folders shows its settings and its search once."""
    seen = set()
    for entry in entries:
        row = _row(entry)
        yield replace(row, settings={}, search=None, curves={}) if (row.dataset, row.label) in seen else row
        seen.add((row.dataset, row.label))


def _row(entry: Entry) -> Row:
    variant = entry.variant
    results = entry.results
    complete = {seed: result for seed, result in results.items() if result and result.state == "complete"}
    values, dashes = {}, {}
    tests = {test.metric(""): test for test in variant.tests}
    noises = (test.noise for test in variant.tests if isinstance(test, Test))
    hardness = {}
    for metric, reason in variant.cells.items():
        cell = _cell(entry, metric)
        if test := tests.get(Column.parse(metric)._replace(metric="")):
            hardness[cell] = describe(test.model_dump(include=_WHAT_MAKES_A_TEST_HARD))
        if reason:
            dashes[cell] = reason
        else:
            values[cell] = {s: complete[s].metrics[metric] if s in complete else math.nan for s in results}
    mark = episodes_mark(variant.fewer_episodes) + (TRANSDUCTIVE if variant.transductive else "")
    return Row(
        dataset=variant.dataset,
        method=variant.method,
        label=variant.label + mark,
        line=label_of(variant.method, variant.grid) + mark,
        transductive=variant.transductive,
        grid={path: value if type(value) in (int, float) else show(value) for path, value in variant.grid.items()},
        values=values,
        dashes=dashes,
        settings={path: show(value) for path, value in paths.flatten(variant.settings).items()},
        curves={seed: result.curves for seed, result in complete.items()},
        search=_search(variant.search) if variant.search else None,
        details=partial(_details, entry),
        augmentation=_augmentation(entry, complete) if variant.settings.get("augmenter") else None,
        tests=hardness,
        imbalances={test.task: test.imbalance for test in variant.tests if isinstance(test, Test) and test.imbalance},
        fewer_episodes=variant.fewer_episodes,
        noise=next((describe(noise.model_dump(exclude_none=True)) for noise in noises if noise), ""),
    )


def _augmentation(entry: Entry, complete: dict[int, Result]) -> Augmentation | None:
    """Of the first seed."""
    if not complete:
        return None
    seed = min(complete)
    details = entry.stores[seed].details(complete[seed].key)
    if not (details and details.illustration):
        return None
    picture = details.illustration
    names = entry.dataset.class_names
    return Augmentation(
        seed=seed,
        cell=_cell(entry, picture.metric),
        clouds={names[at]: Clouds(picture.real[at], picture.seeds[at], picture.generated[at]) for at in picture.real},
        few_shot=sorted(names[at] for at in picture.few_shot),
        superclasses=[[names[at] for at in members] for members in picture.superclasses],
        positions={names[at]: point for at, point in picture.positions.items()},
    )


def _details(entry: Entry) -> Iterator[SeedDetails]:
    cells = {metric: _cell(entry, metric) for metric in entry.variant.cells}

    def by_cell(values: dict[str, T]) -> dict[Cell, T]:
        return {cells[metric]: value for metric, value in values.items() if metric in cells}

    for seed, result in entry.results.items():
        if result and result.state == "complete" and (details := entry.stores[seed].details(result.key)):
            classes = {
                cell: list(zip(entry.dataset.scored(cell.task).classes, *counts, strict=True))
                for cell, counts in by_cell(details.classes).items()
            }
            yield SeedDetails(seed, by_cell(details.episodes), classes, by_cell(details.roc))


def _search(record: SearchRecord) -> Search:
    trials = [Trial(t.number, t.state, t.score, t.params, describe(t.params, digits=3), t.cause) for t in record.trials]
    return Search(record.objective, trials, record.best if record.finished else None)
