"""Whether an arm can run at every extreme of its search: on its data, for its tests and for its objective."""

from kshot.arm import Arm
from kshot.document import Keys
from kshot_spaces.space import Params
from kshot_trainables.data.source import SplitName, some
from kshot_trainables.tasks import Shape

_SPLIT_WORDS = {"train": "training", "val": "validation", "test": "test"}


def check_arm(arm: Arm) -> None:
    if arm.search:
        _check_search(arm)
    for params in arm.space.corners:
        check_setting(arm, params)


def _check_search(arm: Arm) -> None:
    assert arm.search
    recipe, document = arm.recipe, arm.recipe.document
    if recipe.search_setting("maximize") is None:
        raise document.error(
            ("search", "maximize"), "this key is missing. Add one like closed_set/5way-1shot/accuracy."
        )
    for path in {path for params in arm.space.corners for path in params}:
        if clash := [key for key in arm.grid if f"{key}.".startswith(f"{path}.")]:
            raise document.error(("grid", clash[0]), "the search sets this too. Remove it from one of them.")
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
        task = recipe.file.test.tasks[0]
        remedy = "Give it a rejector that can, or add closed_set to test.tasks."
        raise refuse(("rejector",), f"no task can be tested ({task}: {method.cannot(task)}). {remedy}")
    if arm.search and (reason := method.cannot(arm.objective.task, arm.objective.name)):
        raise document.error(
            recipe.search_keys("maximize"),
            f"method {recipe.label!r} cannot give {arm.objective} ({reason}). Give it a search.maximize of its own.",
        )
    if shortfall := _shortfall(arm, "train", method.train.shape):
        key, problem = shortfall
        if key == "shot" and "train.query" in arm.grid | params and "train.shot" not in arm.grid | params:
            key = "query"
        raise refuse(("train", key), f"{problem} Lower {_lower('train', key, method.train.shape)}.")
    for test in arm.tests(method):
        if shortfall := _shortfall(arm, "test", test):
            raise document.error(("test", shortfall[0]), f"{shortfall[1]} Lower {_lower('test', shortfall[0], test)}.")
        calibrated = test.unknown and method.rejector and method.rejector.calibration == "validation"
        if calibrated and (shortfall := _shortfall(arm, "val", test)):
            remedy = f"Lower {_lower('test', shortfall[0], test)}, or use calibration: training."
            raise refuse(("rejector",), f"its threshold is set on validation classes, where {shortfall[1]} {remedy}")
    if shortfall := _shortfall(arm, "val", method.train.validation.test()[0]):
        remedy = "Add validation classes or images, or ask for less in train.validation."
        raise refuse(("train", "validation"), f"{shortfall[1]} {remedy}")


def _lower(section: str, key: str, shape: Shape) -> str:
    if key != "way":
        return f"{section}.shot or {section}.query, or add images"
    return f"{section}.way or {section}.unknown" if shape.unknown else f"{section}.way"


def _shortfall(arm: Arm, name: SplitName, shape: Shape) -> tuple[str, str] | None:
    """The setting that asks too much of a split, and by how much."""
    split = arm.source.contents.splits[name]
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
