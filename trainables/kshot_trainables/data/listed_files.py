"""Finding the images that CSV lists name. A list may give a path, a bare name, or a name without its extension."""

import os
from collections import defaultdict
from functools import cached_property
from operator import eq
from pathlib import Path

from kshot_trainables.data import csv_lists, images
from kshot_trainables.data.csv_lists import Entry
from kshot_trainables.data.images import Classes
from kshot_trainables.data.splits import SPLIT_WORDS, SPLITS, SplitName, refuse_two_spellings
from kshot_trainables.settings import Refusal, some

# Files of one name by their innermost folder, each with all of its folders from there outwards.
_Near = dict[str, list[tuple[list[str], str]]]


def _parts(path: str) -> list[str]:
    return [part for part in images.canonical(path).replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _loose(name: str) -> str:
    return name.casefold().replace("\xa0", " ")


class _Finder:
    def __init__(self, root: Path) -> None:
        self.root, self.strays = os.path.realpath(root), list[Path]()
        self.every = images.find_images(self.root, self.strays)
        self.by_name = defaultdict(list)
        self._places: dict[tuple[str, bool], _Near] = {}
        # The folders that hold all the images may have had other names where the list was made.
        self._shared = len(os.path.commonpath({path.rpartition(os.sep)[0] for path in self.every} or {self.root}))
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
        near, wanted = self._near(name if same else _loose(name), bool(same)), [*map(_loose, reversed(folders))]
        if wanted:
            # A path from another machine ends with the one here, and a path within a subfolder is the end of it.
            fitting = [each for each in near.get(wanted[0], []) if all(map(eq, each[0], wanted))] or near.get("", [])
        else:
            fitting = near.get(_loose(entry.label)) or [each for group in near.values() for each in group]
        deepest = max((min(len(place), len(wanted)) for place, _ in fitting), default=0)
        fitting = [each for each in fitting if min(len(each[0]), len(wanted)) == deepest]
        fitting = [each for each in fitting if entry.split and entry.split in map(SPLIT_WORDS.get, each[0])] or fitting
        fitting = [each for each in fitting if _loose(entry.label) in each[0]] or fitting
        return [path for _, path in fitting]

    def _as_listed(self, path: str) -> str | None:
        """Where a file system ignores case and accents, two spellings of a path must not count as two files."""
        return path if path in self._known else self._spellings.get(_loose(images.canonical(path)))

    @cached_property
    def _known(self) -> set[str]:
        return set(self.every)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {_loose(images.canonical(path)): path for path in self.every}

    def _near(self, name: str, exact: bool) -> _Near:
        if (name, exact) not in self._places:
            near = self._places[name, exact] = defaultdict(list)
            for path in (self.by_name if exact else self.by_loose_name).get(name, []):
                place = [*map(_loose, _parts(path[self._shared :])[-2::-1])]
                near["".join(place[:1])].append((place, path))
        return self._places[name, exact]


def top_folders(root: Path, entries: list[Entry]) -> list[tuple[Entry, str]]:
    """For each entry that names one image, the folder of `root` in or below which that lies."""
    finder = _Finder(root)
    found = ((entry, finder.find(entry, finder.root)) for entry in entries)
    return [(entry, _parts(paths[0].removeprefix(finder.root))[0]) for entry, paths in found if len(paths) == 1]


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
