"""Whether an arm can run at every extreme of its search: on its data, for its tests and for its objective."""

from kshot.arm import Arm
from kshot.document import Keys
from kshot_spaces.space import Params
from kshot_trainables.data.source import SplitName, some
from kshot_trainables.tasks import Shape

_SPLIT_WORDS = {"train": "training", "val": "validation", "test": "test", "train+val": "training and validation"}


def check_arm(arm: Arm) -> None:
    if arm.search:
        _check_search(arm)
    for params in arm.space.corners:
        check_setting(arm, params)


def _check_search(arm: Arm) -> None:
    assert arm.search
    recipe, document = arm.recipe, arm.recipe.document
    if arm.search.sampler == "grid" and arm.space.points(arm.search.trials) is None:
        raise document.error(
            ("search", "trials"),
            f"the grid of method {recipe.label!r} has more than {arm.search.trials} points. Raise trials, and give "
            "every range of real numbers a step.",
        )
    if shortfall := _shortfall(arm, "val", arm.objective_test):
        remedy = "Search for a smaller way or shot, or lower test.query or test.unknown."
        raise document.error(recipe.search_keys("maximize"), f"{shortfall[1]} {remedy}")


def check_setting(arm: Arm, params: Params) -> None:
    recipe, method, document = arm.recipe, arm.method(params), arm.recipe.document

    def refuse(keys: Keys, message: str) -> Exception:
        return recipe.error(keys, message, arm.grid | params)

    if arm.source.dataset.image_size < method.backbone.smallest_image:
        raise document.error(
            ("datasets", arm.source.label, "image_size"),
            f"this is too small for {method.backbone.type}. Use at least {method.backbone.smallest_image}.",
        )
    if not arm.tests(method):
        first = arm.asked_tests[0]
        remedy = "Give it a rejector that can, or add closed_set to test.tasks."
        raise refuse(
            ("rejector",), f"no task can be tested ({first.task}: {method.cannot(first.task, first.shot)}). {remedy}"
        )
    if arm.search and (reason := method.cannot(arm.objective.task, arm.objective.shot, arm.objective.name)):
        raise document.error(
            recipe.search_keys("maximize"),
            f"method {recipe.label!r} cannot give {arm.objective} ({reason}). Give it a search.maximize of its own.",
        )
    # With the validation classes added, the first training is still on the training classes alone.
    if shortfall := _shortfall(arm, "train", method.shape) or _shortfall(arm, method.train.classes, method.shape):
        key, problem = shortfall
        if key == "shot" and "train.query" in arm.grid | params and "train.shot" not in arm.grid | params:
            key = "query"
        raise refuse(("train", key), f"{problem} Lower {_lower('train', key, method.shape)}.")
    for test in arm.tests(method):
        if shortfall := _shortfall(arm, "test", test):
            key = "unknown" if shortfall[0] == "way" and "test.unknown" in arm.grid else shortfall[0]
            raise refuse(("test", key), f"{shortfall[1]} Lower {_lower('test', shortfall[0], test)}.")
        if test.noise and (test.noise.patch or 0) > arm.source.dataset.image_size:
            raise refuse(
                ("test", "noise", "patch"), f"this is larger than the images of {arm.source.label!r}. Lower it."
            )
        calibrated = test.unknown and method.rejector and method.rejector.calibration == "validation"
        if calibrated and (shortfall := _shortfall(arm, method.held_out, test)):
            remedy = f"Lower {_lower('test', shortfall[0], test)}, or use calibration: training."
            raise refuse(("rejector",), f"to set its threshold, {shortfall[1]} {remedy}")
    if shortfall := _shortfall(arm, "val", method.train.validation.test()[0]):
        remedy = "Add validation classes or images, or ask for less in train.validation."
        raise refuse(("train", "validation"), f"{shortfall[1]} {remedy}")


def _lower(section: str, key: str, shape: Shape) -> str:
    if key != "way":
        return f"{section}.shot or {section}.query, or add images"
    unknown = "test.unknown" if section == "test" else "the unknown classes of open_set_entropy"
    return f"{section}.way or {unknown}" if shape.unknown else f"{section}.way"


def _shortfall(arm: Arm, name: SplitName, shape: Shape) -> tuple[str, str] | None:
    """The setting that asks too much of a split, and by how much."""
    split = arm.source.contents.with_union()[name]
    where = f"the {_SPLIT_WORDS[name]} split of {arm.source.label!r}"
    if shape.way + shape.unknown > len(split.names):
        needed = f"{shape.way} known and {shape.unknown} unknown" if shape.unknown else shape.way
        return "way", f"an episode needs {needed} classes, but {where} has {len(split.names)}."
    images = shape.shot + shape.query
    if min(split.counts) < images:
        small = [f"{c!r} has {n}" for n, c in sorted(zip(split.counts, split.names, strict=True)) if n < images]
        return "shot", (
            f"an episode needs {images} images of a class ({shape.shot} shots and {shape.query} queries), but in "
            f"{where}, class {some(small)}."
        )
    return None
