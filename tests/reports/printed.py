"""Reads a report's Markdown tables, and computes their figures again by scipy from the study's `seeds.csv`."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

_CELL = re.compile(r"([+−]?\d+\.\d+)(?: ± (\d+\.\d+))?")  # no ± if all seeds give one value
_TASK = "(?P<task>closed-set|one-class|open-set|variable-shape)"
_RESULTS = re.compile(rf"(?P<dataset>.+?): {_TASK}( accuracy)?(, minus (?P<baseline>.+))?")
_RANKING = re.compile(rf"(?P<dataset>.+?): {_TASK} ranking, (?P<kind>inductive|transductive)(?P<test>.*)")
_ACROSS = "Methods by data sets"
_KEYS = ["dataset", "method", "task", "way", "shot", "metric", "seed", "value", "transductive"]
_METRICS = {
    "Accuracy": "accuracy",
    "AUROC": "auroc",
    "F1": "f1",
    "AP": "average_precision",
    "F1-open": "f1_open",
    "NA": "normalized_accuracy",
    "NA (precision)": "normalized_accuracy_precision",
}
_MAIN = {"closed-set": "Accuracy", "variable-shape": "Accuracy", "one-class": "AUROC", "open-set": "AUROC"}


def can_be_checked(title):
    return bool(title == _ACROSS or _RESULTS.fullmatch(title) or _RANKING.fullmatch(title))


def rows(table):
    """Each line's label, the heading of its block, and its entries by the headings of their columns."""
    lines = table.replace("\\", "").strip().splitlines()
    header, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    block = ""
    for label, *entries in body:
        if any(entries):
            yield label, block, dict(zip(header[1:], entries, strict=True))
        else:
            block = label.strip("*")


def _settings(text):
    return dict(re.findall(r"([\w.]+)=(.*?)(?=, [\w.]+=|$)", text))


def _method_and_grid(label):
    label = re.sub(r"( \([\d,]+ episodes?\))?( \(transductive\))?$", "", label)
    method, grid = re.fullmatch(r"(.*?)(?: \(([\w.]+=.*)\))?", label).groups("")
    return method, _settings(grid)


class Seeds:
    """A study's `seeds.csv`."""

    def __init__(self, path):
        self.frame = pd.read_csv(path, dtype=str, keep_default_na=False)
        self.frame["method"] = self.frame["method"].str.removeprefix("'")  # it keeps a label from being a formula
        self.grid = [column for column in self.frame if column not in _KEYS]

    def of(self, dataset, task, method):
        frame = self.frame
        return frame[(frame.dataset == dataset) & (frame.task == task.replace("-", "_")) & (frame.method == method)]

    def values(self, dataset, task, method, grid, shape, metric):
        """In percent, by seed. `shape` is any text that names the shots, and perhaps the ways."""
        found = self.of(dataset, task, method)
        wanted = {path: grid.get(path, "") for path in self.grid} | {"metric": _METRICS[metric]}
        wanted |= {word: size for size, word in re.findall(r"(\d+)-(way|shot)", shape)}
        for column, value in wanted.items():
            found = found[found[column] == value]
        assert found.seed.is_unique
        assert len(found), (method, wanted)
        return 100 * found.set_index("seed").value.astype(float)

    def baseline(self, dataset, task, label, method, grid):
        """The method and grid values that a row is compared with."""
        baseline, named_grid = _method_and_grid(label)
        points = self.of(dataset, task, baseline)[self.grid]
        first = {path: value for path, value in points.iloc[0].items() if value}
        if named_grid or baseline == method:
            return baseline, named_grid or first
        return baseline, first | {path: value for path, value in grid.items() if (points[path] == value).any()}


def _agrees(entry, values):
    numbers = [float(number.replace("−", "-")) for number in _CELL.search(entry).groups() if number]
    expected = [values.mean()]
    if values.std() > 1e-6:  # the file has ten digits
        expected.append(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return numbers == pytest.approx(expected, abs=0.00501)


def _of_results(title, table, seeds):
    dataset, task = title["dataset"], title["task"]
    for label, block, entries in rows(table):
        method, grid = _method_and_grid(label)
        for column, entry in entries.items():
            if not _CELL.search(entry):
                continue
            cell = (block, column) if column in _METRICS else (column, "Accuracy")
            values = seeds.values(dataset, task, method, grid, *cell)
            if title["baseline"]:
                base = seeds.baseline(dataset, task, title["baseline"], method, grid)
                values = values - seeds.values(dataset, task, *base, *cell)
            yield entry, values


def _of_a_ranking(title, table, seeds):
    dataset, task = title["dataset"], title["task"]
    test = _settings(title["test"])
    if imbalance := re.search(r"Dirichlet ([\d.]+)", title["test"]):
        test["test.imbalance"] = imbalance[1]
    means = []
    for label, _, entries in rows(table):
        method, grid = _method_and_grid(label)
        marks = set(seeds.of(dataset, task, method).get("transductive", ["False"]))
        assert str(title["kind"] == "transductive") in marks
        ours = {column: entry for column, entry in entries.items() if "-way" in column}
        found = [
            (entry, seeds.values(dataset, task, method, grid | test, column, _MAIN[task]))
            for column, entry in ours.items()
            if _CELL.search(entry)
        ]
        means.append(np.mean([values.mean() for _, values in found]).round(6) if len(found) == len(ours) else -1)
        yield from found
    assert means == sorted(means, reverse=True)


def _across_data_sets(table, seeds):
    for label, block, entries in rows(table):
        task, metric = re.search(rf"{_TASK}, (\w+)", block).groups()
        for column, entry in entries.items():
            dataset, shot = re.fullmatch(r"(.*?)(, \d+-shot)?", column).groups("")
            if _CELL.search(entry):
                yield entry, seeds.values(dataset, task, *_method_and_grid(label), block + shot, metric)


def check(title, table, seeds):
    """Every mean and interval of a table must follow from the seeds. Returns the numbers of seeds behind them."""
    title = title.replace("\\", "")
    if title == _ACROSS:
        figures = list(_across_data_sets(table, seeds))
    elif ranking := _RANKING.fullmatch(title):
        figures = list(_of_a_ranking(ranking, table, seeds))
    else:
        figures = list(_of_results(_RESULTS.fullmatch(title), table, seeds))
    assert figures
    for entry, values in figures:
        assert _agrees(entry, values), (title, entry, values.tolist())
    return {len(values) for _, values in figures}
