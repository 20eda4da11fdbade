"""Whether a split has the classes and images that training or a test asks of it."""

from kshot.errors import InputError
from kshot.experiment.datasets import Source
from kshot_trainables.core.tasks import AnyTest, ProtocolTest, Shape, Test
from kshot_trainables.data.base.splits import SplitName
from kshot_trainables.tasks import Shortfall, SplitSizes
from kshot_trainables.tasks import catalogue as tasks

_SPLIT_WORDS = {"train": "training", "val": "validation", "test": "test", "train+val": "training and validation"}


def of_episodes(source: Source, split: SplitName, shape: Shape, *, every_class: bool = True) -> Shortfall | None:
    """For plain episodes. Without `every_class`, they pass over the classes that are too small."""
    return _with_copies(source, _sizes(source, split).shortfall(shape, every_class=every_class))


def of_validation(source: Source, test: Test, sizes: list[int]) -> Shortfall | None:
    """For the episodes that choose a checkpoint. They pass over all classes but those of these `sizes`."""
    return of_episodes(source, "val", test, every_class=min(sizes) < test.shot + test.query)


def of_test(source: Source, split: SplitName, test: AnyTest) -> Shortfall | None:
    """By the task's own check."""
    if isinstance(test, ProtocolTest):
        task = tasks.protocol_task(test)
        shortfall = task.check(test, _sizes(source, split, task.support_split(split)))
    else:
        shortfall = tasks.episode_task(test).check(test, _sizes(source, split))
    if not isinstance(shortfall, Shortfall | None):
        raise InputError(f"The task {test.task} refuses {source.label!r}: {shortfall}")
    return _with_copies(source, shortfall)


def _sizes(source: Source, name: SplitName, part: SplitName | None = None) -> SplitSizes:
    """Of a split or, in a protocol, of the `part` of it that examples are drawn from."""
    split = source.contents.with_union[part or name]
    where = f"the {_SPLIT_WORDS[name]} split of {source.label!r}"
    return SplitSizes(where, list(split.names), list(split.counts), split.draws)


def _with_copies(source: Source, shortfall: Shortfall | None) -> Shortfall | None:
    """A class may have fewer images than its folder shows, so this says if copies were left out."""
    if shortfall and shortfall.key == "shot":
        return shortfall._replace(problem=shortfall.problem + source.contents.copies_note)
    return shortfall


def remedy(test: AnyTest, shortfall: Shortfall) -> str:
    """For a test that is too large for its split."""
    if isinstance(test, Test) and test.varies:
        return f"Add classes or images, or leave out {test.task}."
    return f"Lower {what_to_lower('test', shortfall.key, test)}."


def what_to_lower(section: str, key: str, shape: Shape | AnyTest) -> str:
    """The settings to name in the remedy for a shortfall of `key`, where `section` sets the shape."""
    if isinstance(shape, ProtocolTest) or key not in ("way", "shot", "query", "unknown"):
        return f"{section}.{key}"
    if key != "way":
        return f"{section}.shot or {section}.query, or add images"
    if not shape.unknown:
        return f"{section}.way"
    unknown = "test.unknown" if section == "test" else "the unknown classes of open_set_entropy"
    return f"{section}.way or {unknown}"
