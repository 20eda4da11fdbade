"""From stored records to what is set beside the papers."""

from collections.abc import Iterable
from typing import Literal

from kshot.storage.merging import Entry
from kshot_reports.findings import Row
from kshot_reports.published import comparison
from kshot_reports.published.measured import Data, Measured, traits
from kshot_reports.released_tasks import RELEASED_TASKS
from kshot_spaces import paths

_SPLITS = ("train", "val", "test")


def compare(entries: Iterable[Entry], rows: Iterable[Row]) -> comparison.Comparison:
    """Each pooled entry with its row. One whose search has no winner yet has no settings to be known by."""
    datasets: dict[str, Data] = {}
    for entry, row in zip(entries, rows, strict=True):
        variant = entry.variant
        if not (variant.settings and comparison.concerned(entry.dataset.settings["type"], entry.index.name)):
            continue
        if entry.dataset.train_on:  # the papers' models trained on the data set that they were tested on
            continue
        if variant.dataset not in datasets:
            datasets[variant.dataset] = _data(entry)
        data = datasets[variant.dataset]
        data.studies.append(entry.index.name)
        trials = variant.search.trials if variant.search else []
        searched = tuple(sorted({path for trial in trials for path in trial.params}))
        for test in variant.tests:
            if test.task not in RELEASED_TASKS or test.task in row.imbalances:  # no paper has it
                continue
            document = test.model_dump(mode="json", exclude={"metrics"})
            matched = variant.matched_shot is not None
            known = traits(variant.settings, document, matched=matched, trials=len(trials), seeds=len(entry.results))
            known["transductive"] = variant.transductive
            task, way, shot, _ = test.metric("")
            for cell, values in row.values.items():
                if (cell.task, cell.shot) == (task, shot) and way in (0, cell.way):
                    data.add(cell, Measured(row.line, known, searched, values))
    return comparison.compare(list(datasets.values()))


def _data(entry: Entry) -> Data:
    record = entry.dataset
    return Data(
        label=entry.variant.dataset,
        type=record.settings["type"],
        names={split: record.splits[split].classes for split in _SPLITS},
        images=tuple(record.splits[split].images for split in _SPLITS),
        image_size=record.settings.get("image_size"),
        settings=paths.flatten(record.settings),
        crop=_crop(record.note),
    )


def _crop(note: str) -> Literal["whole", "cropped", "unknown"]:
    if "images are whole." in note:
        return "whole"
    return "cropped" if "cropped to" in note else "unknown"
