"""How a report names things."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kshot_reports.cell import Cell


def listing(words: list[str]) -> str:
    """As in "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shape_name(cell: Cell) -> str:
    if not cell.way:
        return "any-way any-shot"
    return f"{cell.way}-way {cell.shot}-shot" if cell.shot else f"{cell.way}-way"


def task_name(task: str) -> str:
    return task.replace("_", "-")


def slug(text: str) -> str:
    """For a file's name, on any system."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:100].strip("-")


def distinct_names(names: Iterable[str]) -> list[str]:
    """A repeat gets a number."""
    taken: dict[str, None] = {}
    numbers: dict[str, int] = {}
    for name in names:
        candidate = name
        while candidate in taken:
            numbers[name] = numbers.get(name, 1) + 1
            candidate = f"{name}-{numbers[name]}"
        taken[candidate] = None
    return list(taken)
