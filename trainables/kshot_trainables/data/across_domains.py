"""`train_on`: the training and validation classes of one data set, with the test classes of another."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kshot_trainables.core.settings import ConfigError, some
from kshot_trainables.data import decoding
from kshot_trainables.data.base.depth import FULL_DEPTH
from kshot_trainables.data.base.splits import Contents, Split
from kshot_trainables.data.copies import survey
from kshot_trainables.data.dataset import DataSet, Images
from kshot_trainables.data.formats.features.feature_files import FeatureRows


class Scanned(NamedTuple):
    """A data set, and what its scan found."""

    dataset: DataSet
    contents: Contents


def joined(trainer: Scanned, tested: Scanned, *, has_images: bool = True) -> Contents:
    """The splits on which the runs of `tested` work. Those of `trainer` stay as they are, so their stages are shared.

    Args:
        trainer: The data set that `train_on` names.
        tested: The data set that has that setting.
        has_images: False in a plan that knows only a benchmark's sizes, and so can find no copies.
    """
    label = tested.dataset.train_on
    tested = _with_the_trainers_features(trainer, tested)
    _refuse_other_inputs(trainer, tested)
    _refuse_shared_classes(trainer, tested)
    test = tested.contents.splits["test"]
    notes = [tested.contents.note]
    if has_images and (is_copy := _copies(trainer, tested)).any():
        test = _without(test, is_copy, label)
        notes.append(f"Test images that are copies of those of {label}, and are left out: {is_copy.sum():,}.")
    if trainer.contents.note:
        notes.append(f"Of {label}: {trainer.contents.note}")
    splits = dict(trainer.contents.splits)
    splits["test"] = test
    return replace(tested.contents, splits=splits, note=" ".join(filter(None, notes)))


def _with_the_trainers_features(trainer: Scanned, tested: Scanned) -> Scanned:
    """A data set of features leaves out its constant ones. Those of the two may differ, and a model needs its own."""
    test = tested.contents.splits["test"]
    theirs = trainer.contents.library.source
    ours = test.library.source
    if not (isinstance(theirs, FeatureRows) and isinstance(ours, FeatureRows)):
        return tested
    alike = ours.prepared_like(theirs)
    splits = dict(tested.contents.splits)
    splits["test"] = replace(test, library=alike.library(test.library.decoder))
    note = f"{tested.contents.note.replace(ours.note, '')} {alike.note}".strip()
    return Scanned(tested.dataset, replace(tested.contents, splits=splits, note=note))


def _inputs(scanned: Scanned) -> str:
    size, _, channels = scanned.contents.splits["test"].library.shape
    if isinstance(scanned.dataset, Images):
        return f"{'grey' if channels == 1 else 'colour'} images of {size} px"
    return f"vectors of {channels:,} features"


def _refuse_other_inputs(trainer: Scanned, tested: Scanned) -> None:
    if _inputs(trainer) == _inputs(tested):
        return
    problem = f"{tested.dataset.train_on!r} has {_inputs(trainer)}, and this data set {_inputs(tested)}."
    size, _, channels = trainer.contents.library.shape
    both_are_images = isinstance(trainer.dataset, Images) and isinstance(tested.dataset, Images)
    if both_are_images and channels == tested.contents.library.shape[2]:
        raise ConfigError(f"{problem} Set image_size: {size} here.", "train_on")
    raise ConfigError(f"{problem} One model cannot read both. Name a data set of the same kind.", "train_on")


def _refuse_shared_classes(trainer: Scanned, tested: Scanned) -> None:
    seen = {name.casefold() for name in trainer.contents.with_union["train+val"].names}
    unseen = trainer.contents.splits["test"].classes  # where `a` may be another class than `A`
    names = [name for name in tested.contents.splits["test"].names if name not in unseen]
    if shared := [repr(name) for name in names if name.casefold() in seen]:
        raise ConfigError(
            f"{tested.dataset.train_on!r} trains or validates on these test classes, so they would not be new: "
            f"{some(shared)}. Remove them from one data set or, if only their names are the same, rename them.",
            "train_on",
        )


def _copies(trainer: Scanned, tested: Scanned) -> NDArray[np.bool_]:
    """For each test image, whether it is a copy of one that trains or validates."""
    seen = trainer.contents.with_union["train+val"]
    test = tested.contents.splits["test"]
    one, other = trainer.dataset, tested.dataset
    if not (isinstance(one, Images) and isinstance(other, Images) and one.compared_by_look and other.compared_by_look):
        return np.isin(test.library.hashes[test.items], seen.library.hashes[seen.items])

    library = decoding.side_by_side(seen.library, test.library)
    test_items = len(seen.library.hashes) + test.items
    both = Contents({"train": Split(library, {"seen": seen.items}), "test": Split(library, {"new": test_items})})
    bits = tested.contents.bits or trainer.contents.bits or FULL_DEPTH
    found = survey.of(both, f"{one.cache_name} and {other.cache_name}", bits)
    originals = found.originals(library, only_identical="identical" in (one.copies, other.copies))
    return np.isin(originals[test_items], originals[seen.items])


def _without(test: Split, is_copy: NDArray[np.bool_], trainer: str | None) -> Split:
    """A class that consists mostly of copies is one of the trainer's under another name, and is refused."""
    copies = test.items[is_copy]
    classes = {name: items[~np.isin(items, copies)] for name, items in test.classes.items()}
    if copied := [repr(name) for name, items in test.classes.items() if 2 * len(classes[name]) < len(items)]:
        raise ConfigError(
            f"most images of these test classes are copies of those on which {trainer!r} trains or validates: "
            f"{some(copied)}. Remove such classes from one data set.",
            "train_on",
        )
    return test.of(classes)
