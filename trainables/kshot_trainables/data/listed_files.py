"""Finding the images that CSV lists name. A list may give a path, a bare name, or a name without its extension."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from kshot_trainables.data import csv_lists, images
from kshot_trainables.data.classes import Classes
from kshot_trainables.data.csv_lists import Entry
from kshot_trainables.data.splits import SPLIT_WORDS, SPLITS, SplitName, refuse_two_spellings
from kshot_trainables.settings import Refusal, some


def _parts(path: str) -> list[str]:
    return [part for part in images.canonical(path).replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _loose(name: str) -> str:
    return name.casefold().replace("\xa0", " ")


class _Finder:
    def __init__(self, root: Path) -> None:
        self.root, self.strays = os.path.realpath(root), list[Path]()
        self.every = images.find_images(self.root, self.strays)
        self.by_name = defaultdict(list)
        self._places: dict[tuple[str, bool], dict[tuple[str, ...], list[str]]] = {}
        for path in self.every:
            self.by_name[images.canonical(os.path.basename(path))].append(path)  # noqa: PTH119 (Path is slow)

    @cached_property
    def by_loose_name(self) -> dict[str, list[str]]:
        """Windows and macOS open a file whatever the case of its name."""
        found: dict[str, list[str]] = defaultdict(list)
        for name, paths in self.by_name.items():
            found[_loose(name)] += paths
            found[_loose(name.rpartition(".")[0])] += paths
        return found

    def find(self, entry: Entry, beside: str) -> list[str]:
        """All that the entry could mean."""
        *folders, name = _parts(entry.file) or [""]
        same = self.by_name.get(name, [])
        if len(same) == 1 and not folders:
            return same
        for base in (beside, self.root):
            path = os.path.normpath(os.path.join(base, entry.file.replace("\\", "/")))  # noqa: PTH118
            if images.is_image(path) and os.path.isfile(path):  # noqa: PTH113
                return [self._as_listed(path) or path]
        near = self._near(name if same else _loose(name), bool(same))
        # A path from another machine ends with the path here; a path within a subfolder is the end of the one here.
        wanted = [*map(_loose, reversed(folders))]
        fitting = [
            (place, paths)
            for place, paths in near.items()
            if all(ours == theirs for ours, theirs in zip(place, wanted, strict=False))
        ]
        deepest = max((min(len(place), len(wanted)) for place, _ in fitting), default=0)
        fitting = [(place, paths) for place, paths in fitting if min(len(place), len(wanted)) == deepest]
        fitting = [each for each in fitting if entry.split and entry.split in map(SPLIT_WORDS.get, each[0])] or fitting
        fitting = [each for each in fitting if _loose(entry.label) in each[0]] or fitting
        return [path for _, paths in fitting for path in paths]

    def _as_listed(self, path: str) -> str | None:
        """Where a file system ignores case and accents, two spellings of a path must not count as two files."""
        return path if path in self._known else self._spellings.get(_loose(images.canonical(path)))

    @cached_property
    def _known(self) -> set[str]:
        return set(self.every)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {_loose(images.canonical(path)): path for path in self.every}

    def _near(self, name: str, exact: bool) -> dict[tuple[str, ...], list[str]]:
        """The files of this name, by their folders from the innermost outwards."""
        if (name, exact) not in self._places:
            places = self._places[name, exact] = defaultdict(list)
            for path in (self.by_name if exact else self.by_loose_name).get(name, []):
                places[tuple(map(_loose, _parts(path[len(self.root) :])[-2::-1]))].append(path)
        return self._places[name, exact]


def classes(
    root: Path, tables: list[Path], label_column: str | None, ignored: list[Path]
) -> dict[SplitName | None, Classes]:
    """In the order that class folders would give, so the order of the rows does not matter."""
    finder, missing, rows = _Finder(root), [], 0
    chosen: dict[str, tuple[Entry, Path]] = {}
    for table in tables:
        beside = os.path.realpath(table.parent)
        for entry in csv_lists.read(table, label_column):
            rows += 1
            if not (paths := finder.find(entry, beside)):
                missing.append(f"{entry.file} ({table.name}, line {entry.line})")
            elif len(paths) > 1:
                message = f"{table}, line {entry.line}: {entry.file} could be {some(paths)}. List it with its folder."
                raise Refusal(message, "lists")
            elif (first := chosen.setdefault(paths[0], (entry, table)))[0][1:3] != entry[1:3]:
                raise Refusal(
                    f"{paths[0]} is listed twice, in different classes or splits: in {first[1].name}, line "
                    f"{first[0].line}, and in {table.name}, line {entry.line}. Keep one.",
                    "lists",
                )
    if missing:
        raise Refusal(
            f"{len(missing):,} of the {rows:,} listed images are not in {root}: {some(missing)}. Restore them, or "
            "remove those rows.",
            "lists",
        )
    refuse_two_spellings({entry.label for entry, _ in chosen.values()})
    folders = {path.rpartition(os.sep)[0] for path in chosen}
    ignored += [Path(path) for path in finder.every if path not in chosen]
    ignored += [p for p in finder.strays if str(p.parent) in folders and p.suffix.lower() not in csv_lists.SUFFIXES]
    found: dict[SplitName | None, Classes] = {split: defaultdict(list) for split in (*SPLITS, None)}
    for path in sorted(chosen, key=lambda path: images.canonical(path).replace(os.sep, "\0")):
        found[chosen[path][0].split][chosen[path][0].label].append(path)
    return {split: dict(sorted(members.items())) for split, members in found.items() if members}
