"""A built-in study on a user's own images: it takes them in place of its toy data, and fits its episodes to them."""

import logging
from pathlib import Path

from kshot import document as documents
from kshot import shapes, sources
from kshot.document import Document
from kshot.schema import StudyFile
from kshot_reports.words import count
from kshot_spaces import paths
from kshot_trainables.data import detection
from kshot_trainables.data.benchmark import Benchmark
from kshot_trainables.data.splits import SPLITS
from kshot_trainables.settings import some

log = logging.getLogger("kshot")

_DEMONSTRATION_SIZE = 32  # about that of the glyphs, so that it takes about as long


def _only_data_set(document: Document) -> tuple[str, str] | None:
    """Its label and type, in a built-in study."""
    datasets = paths.get(document.values, ["datasets"])
    if not (document.built_in and isinstance(datasets, dict) and len(datasets) == 1):
        return None
    [(label, given)] = datasets.items()
    return label, given["type"] if isinstance(given, dict) else given


def adopt(document: Document, data: Path | None) -> bool:
    """Before `--set` is applied. Whether the study is one for any images, whose episodes may be fitted to them."""
    if not (only := _only_data_set(document)):
        return False
    label, kind = only
    if kind == "glyphs" and data:
        with document.blame("datasets"):
            kind = detection.type_at(data)
        size = {} if kind in ("features", "omniglot") else {"image_size": _DEMONSTRATION_SIZE}
        label = "".join(filter(str.isprintable, data.resolve().name))[:100].strip() or "images"
        document.values["datasets"] = {label: {"type": kind, "path": ".", **size}}
        document.values["description"] = "A demonstration with a tiny budget. Its numbers say little about the methods."
        return True
    return kind == "folder"


def fit(document: Document, file: StudyFile, data: Path | None) -> StudyFile:
    """What `--set` has named stays as it is."""
    (label, dataset), *others = sources.located(document, file, data).items()
    to_come = isinstance(dataset, Benchmark) and (dataset.absent or getattr(dataset, "download", False))
    if others or file.test.protocol or to_come:
        return file
    with document.blame("datasets", label):
        contents = dataset.scan()
    sizes = sorted((len(items), name) for split in SPLITS for name, items in contents.splits[split].classes.items())
    if (changes := shapes.fitting(file, label, dataset, contents)) is None:
        single = [repr(name) for size, name in sizes if size < 2]
        raise document.error(
            ("datasets", label),
            f"only one image is in {some(single)}, and an episode needs two of a class. Add images, or remove these."
            if single
            else f"a study needs two classes in each of train, val and test, and so {shapes.FEWEST_CLASSES} in all. "
            "Add classes.",
        )
    made = []
    for path, value in changes.items():
        keys = documents.split(document.values, path)
        if not any(tuple(keys) == changed[: len(keys)] for changed in document.changed):
            document.values = paths.put(document.values, keys, value)
            made.append(f"{path}={shapes.as_text(value)}")
    if made:
        has = f"{len(sizes)} classes, of which {sizes[0][1]!r} has the fewest images ({sizes[0][0]})"
        log.info("To fit %s, %s changed: %s.", has, count(len(made), "setting"), ", ".join(made))
    with document.blame():
        return StudyFile.model_validate(document.values)
