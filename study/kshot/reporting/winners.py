"""Study files that give a report's rows again, with their final settings and no search."""

import io
import os
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from kshot.storage.index import label_of
from kshot.storage.merging import Entry
from kshot_reports.findings import StudyText
from kshot_reports.words import distinct_names, slug
from kshot_spaces import paths

_LONGEST_LABEL = 94  # leaves room for a number that tells two apart


def study_files(entries: list[Entry]) -> list[StudyText]:
    """One for each data set, since a study runs every method on all of its own; more if merged folders differ."""
    groups: dict[tuple[str, str], list[Entry]] = {}
    shared: dict[tuple[Path, tuple[int, ...]], str] = {}  # as long as the grid, so worked out once for a folder
    for entry in entries:
        if entry.variant.settings and entry.index.file:
            origin = (entry.store.folder, tuple(entry.results))
            if origin not in shared:
                shared[origin] = repr(_shared(entry))
            groups.setdefault((entry.variant.dataset, shared[origin]), []).append(entry)
    stems = (slug(f"winners {group[0].variant.dataset if len(groups) > 1 else ''}") for group in groups.values())
    names = (f"{stem}.yaml" for stem in distinct_names(stems))
    return [StudyText(name, _text(name, group)) for name, group in zip(names, groups.values(), strict=True)]


def _shared(entry: Entry) -> dict[str, Any]:
    file = entry.index.file
    grid = {path: values for path, values in file["grid"].items() if paths.within(path, "test")}
    sections = {
        "train": file["train"],
        "test": file["test"],
        "ranking": file.get("ranking"),
        "grid": grid,
        "seeds": list(entry.results),
        **entry.index.machine,
    }
    return {key: value for key, value in sections.items() if value}


def _own(entry: Entry) -> dict[str, Any]:
    """A row's parts, and where its training departs from the study's. A method may not state what would do nothing."""
    parts = {key: part for key, part in entry.variant.settings.items() if part}
    train = parts.pop("train")
    backbone = parts["backbone"]
    unused: list[str] = []
    if not train["episodes"] and (backbone["type"] == "identity" or backbone.get("fine_tune") is False):
        unused += ["episodes", "validation"]
    if "image_size" not in entry.dataset.settings:
        unused += ["pretrain", "augment"]
        del parts["backbone"]
    keys = ["augmenter", "hierarchy"]
    file = paths.get(parts, keys)
    if isinstance(file, str):
        folder = entry.variant.hierarchy_folder or entry.index.source
        parts = paths.put(parts, keys, str(Path(folder, os.path.expanduser(file))))
    shared = entry.index.file["train"]
    own = {key: value for key, value in train.items() if key not in unused and value != shared.get(key)}
    published = [figures.model_dump(exclude_none=True) for figures in entry.variant.published]
    sections = {"train": own, "test": entry.variant.own_test, "published": published}
    return parts | {key: section for key, section in sections.items() if section}


def _datasets(entry: Entry) -> dict[str, Any]:
    """A row's data set, after the one that trains its models, if that is another."""
    labels = filter(None, [entry.dataset.train_on, entry.variant.dataset])
    return {label: entry.index.datasets[label].settings for label in labels}


def _methods(group: list[Entry]) -> dict[str, Entry]:
    """Each point of the grid, and each model of a shot-matched method, becomes a method with its row's label."""
    methods = {}
    for entry in group:
        grid = {path: value for path, value in entry.variant.grid.items() if not paths.within(path, "test")}
        methods[label_of(entry.variant.method, grid, entry.variant.matched_shot)] = entry
    half = _LONGEST_LABEL // 2
    labels = (label if len(label) <= 100 else f"{label[:half]}…{label[-half:]}" for label in methods)
    return dict(zip(distinct_names(labels), methods.values(), strict=True))


def _trials(entry: Entry) -> int:
    """All that went into choosing a row's settings."""
    return entry.trials_before + (entry.variant.search.budget if entry.variant.search else 0)


def _text(name: str, group: list[Entry]) -> str:
    first = group[0]
    methods = _methods(group)
    baseline = first.index.file.get("baseline")
    study = {
        "name": f"{first.index.name[:_LONGEST_LABEL]}-final",
        "description": first.index.description,
        "datasets": _datasets(first),
        "methods": {label: _own(entry) for label, entry in methods.items()},
        "searched_before": {label: trials for label, entry in methods.items() if (trials := _trials(entry))},
        "baseline": baseline if baseline in methods else None,
        **_shared(first),
    }
    yaml = YAML(typ="safe", pure=True)
    yaml.width = 10_000
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    text = io.StringIO()
    text.write(f"# kshot run {name}\n")
    names = [value for path, value in paths.flatten(study["methods"]).items() if path.endswith(".type")]
    names += [task["type"] if isinstance(task, dict) else task for task in study["test"]["tasks"]]
    names += study["test"].get("metrics", [])
    if any(":" in name for name in names):
        text.write(f"# Run it from the folder that has your own parts, {first.index.source!r}.\n")
    yaml.dump({key: value for key, value in study.items() if value}, text)
    return text.getvalue()
