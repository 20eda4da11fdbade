"""Each built-in method names its paper, in its class and in the manual."""

import inspect
import re
from pathlib import Path

import pytest

from kshot_trainables.model import catalogue

PAGES = [Path(__file__).parents[2] / "docs" / name for name in ("methods.md", "baselines.md")]
METHODS = [
    (kind, name) for kind in ("augmenter", "prototypes", "head", "rejector") for name in catalogue.CATALOGUE[kind]
]


def source_of(kind, name):
    """The paragraph of its docstring that has a link, on one line."""
    docstring = inspect.cleandoc(catalogue.lookup(kind, name).__doc__)  # getdoc would fall back on the base class's
    _summary, *paragraphs = docstring.split("\n\n")
    return " ".join(word for paragraph in paragraphs if "https://" in paragraph for word in paragraph.split())


@pytest.mark.parametrize(("kind", "name"), METHODS)
def test_a_method_gives_the_title_and_link_of_its_paper_and_the_manual_has_the_same(kind, name):
    source = re.search(r'"(?P<title>[^"]+)".* (?P<link>https://\S+)$', source_of(kind, name))
    assert source, 'End its docstring with a paragraph that has the "Title" and then the link.'
    page = " ".join(word for path in PAGES for word in path.read_text(encoding="utf-8").split())
    assert source["title"] in page
    assert source["link"] in page
    assert f"`{name}`" in page
