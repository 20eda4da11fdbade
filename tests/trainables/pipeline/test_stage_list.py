"""The list of stages that the scheduler and the estimate read is what the runner does."""

import pytest

from kshot_trainables.pipeline import stage_list
from kshot_trainables.pipeline.job import Rung
from kshot_trainables.pipeline.stage_cache import StageCache
from tests.trainables import cases

FITTED = {"prototypes": {"type": "cph", "frozen": {"episodes": 10}}, "rejector": "threshold"}
SEARCHED = {"split": "val", "objective": "closed_set/3way-1shot/accuracy", "rungs": (Rung(step=4, floor=None),)}


@pytest.mark.parametrize(
    ("method", "train", "changes"),
    [
        ({}, {}, {}),
        (FITTED, {"pretrain": {"epochs": 1}}, {}),
        (FITTED, {"classes": "train+val"}, {}),
        (FITTED, {}, SEARCHED),
        ({"head": "relation"}, {}, {}),
    ],
)
def test_a_run_writes_the_files_of_its_listed_stages(method, train, changes, tmp_path):
    job, cache = cases.job(cases.glyph_data(tmp_path), method, train, **changes), StageCache(tmp_path)
    data = set(tmp_path.rglob("*.*"))
    result = cases.result_of(job, tmp_path)
    assert result.state == "complete"
    listed = {stage.path(cache) for stage in stage_list.to_compute(stage_list.all_goals(job)) if stage.is_kept}
    written = set(tmp_path.rglob("*.*")) - data - set(tmp_path.glob("seconds/*"))
    # Validation leaves its features behind, whether or not a later stage asks for them.
    by_products = {cache.table_path(each.embed_key(8, "val")) for each in (job, job.pilot) if each}
    assert written - by_products == listed - by_products
    assert not stage_list.to_compute(stage_list.all_goals(job), lambda stage: stage.is_in(cache))
    assert len(result.costs) == (job.split == "test") * len(job.tests)
    assert all(cost.preparing and cost.episode for cost in result.costs.values())


def test_a_stage_that_is_done_needs_none_of_its_parents(tmp_path):
    job = cases.job(cases.glyph_data(tmp_path), train={"pretrain": {"epochs": 1}})
    everything = stage_list.to_compute(stage_list.all_goals(job))
    assert [stage.kind for stage in everything] == ["pretrain", "train", "embed", "evaluate"]
    left = stage_list.to_compute(stage_list.all_goals(job), lambda stage: stage.kind == "train")
    assert [stage.kind for stage in left] == ["embed", "evaluate"]
