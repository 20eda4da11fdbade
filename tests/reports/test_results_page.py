"""The documented results follow, by scipy, from the per-seed files beside them."""

import re

import pandas as pd
import pytest
from scipy import stats

from benchmarks.results_page import BLOCK, DOCS, filled
from kshot_reports.released_tasks import RELEASED_TASKS

FIGURE = re.compile(r"([+−]?\d+\.\d+) ± (\d+\.\d+)")
CELL = re.compile(r"([+−]?\d+\.\d+)(?: ± (\d+\.\d+))?")  # no ± if all seeds give one value
TITLE = re.compile(r"(?P<dataset>\w+): (?P<task>closed-set|one-class|open-set)( accuracy)?(, minus (?P<baseline>.+))?")
PAGES = "".join(page.read_text(encoding="utf-8") for page in sorted(DOCS.glob("*.md")))


def named(block):
    return f"{block['study']}, {block['title']}"


def cells(table):
    """Each figure, with its row's label, its column's heading, and the line that opens its group."""
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.strip().splitlines())
    group = ""
    for label, *values in rows:
        group = group if any(values) else label
        for column, value in zip(header[1:], values, strict=True):
            if figure := CELL.search(value):
                numbers = [float(number.replace("−", "-")) for number in figure.groups() if number]
                yield label.replace("\\", ""), column, group, numbers


def per_seed(study):
    seeds = pd.read_csv(DOCS / "results" / study / "seeds.csv")
    headings = {name: metric.heading for task in RELEASED_TASKS.values() for name, metric in task.metrics.items()}
    seeds["metric"] = seeds["metric"].map(headings)
    seeds["task"] = seeds["task"].str.replace("_", "-")
    return seeds.pivot(index=["dataset", "task", "method", "shot", "metric"], columns="seed", values="value") * 100


def interval(values):
    if values.nunique() == 1:
        return pytest.approx([values.mean()], abs=0.00501)
    return pytest.approx([values.mean(), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)], abs=0.00501)


@pytest.mark.parametrize(
    "block", [block for block in BLOCK.finditer(PAGES) if TITLE.fullmatch(block["title"])], ids=named
)
def test_each_figure_of_a_table_follows_from_its_seeds(block):
    title, figures = TITLE.fullmatch(block["title"]), list(cells(block["table"]))
    seeds = per_seed(block["study"]).loc[title["dataset"], title["task"]]
    assert figures
    assert len(seeds.columns) == (3 if block["study"] in ("fast-ablation", "fast-untuned") else 5)
    for label, column, group, figure in figures:
        shot, metric = int(re.search(r"(\d+)-shot", group or column)[1]), column if group else "Accuracy"
        baseline = seeds.loc[title["baseline"], shot, metric] if title["baseline"] else 0
        assert figure == interval(seeds.loc[label, shot, metric] - baseline), (label, column, group)


def test_the_readme_has_no_figure_of_its_own():
    readme = (DOCS.parent / "README.md").read_text(encoding="utf-8")
    assert set() < set(FIGURE.findall(readme)) <= set(FIGURE.findall(PAGES))


def test_filling_the_page_replaces_one_studys_tables_alone():
    page = "Text\n<!-- a | d: one-class -->\n| old |\n<!-- end -->\n<!-- b | d: one-class -->\n| other |\n<!-- end -->"
    report = "### d: one-class\n\n| new |\n| none | – | – |\n| \\1 |\n\nA caption.\n\n### d: open-set\n\n| unused |\n"
    assert filled(page, "a", report) == page.replace("| old |\n", "\n| new |\n| \\1 |\n\n")
