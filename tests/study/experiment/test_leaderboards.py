"""What makes the built-in leaderboards fair."""

import pytest

from tests.study.built_in import outlined

COSTLY = {"MAML", "MAML, first order", "Fine-tuning"}
DATA_SETS = pytest.mark.parametrize("data_set", ["mini", "cub"])


def settings(variant):
    return list(variant.space.walk(lambda _, dimension, __: dimension.ends()))


def of_the_usual_budget(data_set):
    return [variant for variant in outlined(f"leaderboard-{data_set}").variants if variant.config.label not in COSTLY]


@DATA_SETS
def test_every_trial_starts_from_the_fast_recipes_backbone(data_set):
    [fast] = outlined(f"fast-{data_set}").variants
    variants = outlined(f"leaderboard-{data_set}").variants
    starts = {variant.final_job(params, 0).pretraining_key for variant in variants for params in settings(variant)}
    assert starts == {fast.final_job({}, 0).pretraining_key}


@DATA_SETS
def test_every_method_has_four_trials(data_set):
    assert {len(settings(variant)) for variant in of_the_usual_budget(data_set)} == {4}


@DATA_SETS
def test_every_method_that_trains_the_backbone_sees_as_many_images(data_set):
    def images(method):
        shape = method.shape
        return method.train.episodes * (shape.way * shape.shot + (shape.way + shape.unknown) * shape.query)

    assert {images(variant.method({})) for variant in of_the_usual_budget(data_set)} == {0, 3840}
