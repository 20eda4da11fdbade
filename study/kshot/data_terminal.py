"""A data set's check, for the terminal."""

from collections.abc import Sequence

from kshot.data_check import DataCheck
from kshot.terminal import _Page
from kshot_reports.words import count

_MOST_LINES = 20


def _lines(page: _Page, heading: str, lines: Sequence[object], style: str) -> None:
    if lines:
        page.say(f"{heading}:", style)
        for line in lines[:_MOST_LINES]:
            page.say(f"  {line}".encode(errors="backslashreplace").decode())
        if len(lines) > _MOST_LINES:
            page.say(f"  and {len(lines) - _MOST_LINES:,} more, which kshot.check_data returns in Python")
        page.say()


def show(check: DataCheck) -> None:
    page, what = _Page(), "example" if check.type == "features" else "image"
    classes, total = check.classes["class"].nunique(), count(int(check.splits["images"].sum()), what)
    page.say(f"{check.path}: type {check.type}{check.layout and f', as {check.layout}'}", "bold")
    dealt = "" if check.split_seed is None else f" The classes are divided by split_seed {check.split_seed}."
    page.say(f"{total} in {classes:,} classes.{dealt} {check.note}".strip() + "\n")
    page.frame(check.splits, fingerprint=[each[:12] for each in check.splits["fingerprint"]])
    fewest = check.classes.nsmallest(3, "images")
    if fewest["images"].iloc[0] < check.classes["images"].max():
        page.say("Smallest classes: " + ", ".join(f"{name} ({size})" for _, name, size in fewest.to_numpy()) + "\n")
    pairs = [f"{row[2]} ({row[0]}) = {row[5]} ({row[3]})" for row in check.duplicates.to_numpy()]
    _lines(page, f"{count(len(pairs), 'pair')} of identical {what}s across splits", pairs, "yellow")
    _lines(page, f"Left out, as no image of a class ({len(check.ignored):,})", check.ignored, "yellow")
    _lines(page, f"{count(len(check.unreadable), 'unreadable image')}", check.unreadable, "red")
    if not pairs:
        page.say(f"No {what} is in two splits.")
    if check.repeats:
        page.say(f"Found {count(check.repeats, f'repeated {what}')} within splits.")
    if not check.unreadable:
        page.say(f"Every {what} can be read.")
    if check.sheet:
        page.say(f"Contact sheet: {check.sheet}")
