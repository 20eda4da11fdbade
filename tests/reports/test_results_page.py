"""The documented results follow, by scipy, from the per-seed files beside them."""

import re

import pytest

from benchmarks.results_page import BLOCK, DOCS, filled
from tests.reports import printed

FIGURE = re.compile(r"([+−]?\d+\.\d+) ± (\d+\.\d+)")
PAGES = "".join(page.read_text(encoding="utf-8") for page in sorted(DOCS.glob("*.md")))


def named(block):
    return f"{block['study']}, {block['title']}"


@pytest.mark.parametrize(
    "block", [block for block in BLOCK.finditer(PAGES) if printed.can_be_checked(block["title"])], ids=named
)
def test_each_figure_of_a_table_follows_from_its_seeds(block):
    seeds = printed.Seeds(DOCS / "results" / block["study"] / "seeds.csv")
    numbers_of_seeds = printed.check(block["title"], block["table"], seeds)
    assert numbers_of_seeds == {3 if block["study"] in ("fast-ablation", "fast-untuned") else 5}


def test_the_readme_has_no_figure_of_its_own():
    readme = (DOCS.parent / "README.md").read_text(encoding="utf-8")
    assert set() < set(FIGURE.findall(readme)) <= set(FIGURE.findall(PAGES))


def test_filling_the_page_replaces_one_studys_tables_alone():
    page = "Text\n<!-- a | d: one-class -->\n| old |\n<!-- end -->\n<!-- b | d: one-class -->\n| other |\n<!-- end -->"
    report = "### d: one-class\n\n| new |\n| none | – | – |\n| \\1 |\n\nA caption.\n\n### d: open-set\n\n| unused |\n"
    assert filled(page, "a", report) == page.replace("| old |\n", "\n| new |\n| \\1 |\n\n")
