"""Whole studies in this process."""

import json
import shutil

import pandas as pd
import pytest
from scipy import stats

import kshot
from kshot_trainables import fitting, hardware
from kshot_trainables.optimisation import Diverged
from kshot_trainables.stages import Stages
from tests import helpers
from tests.helpers import run

pytestmark = pytest.mark.usefixtures("lean")
SEARCH = {"trials": 4, "maximize": "closed_set/3way-1shot/accuracy", "space": {"train.lr": [1e-4, 1e-3, 1e-2, 1e30]}}


def incomplete(*args, **options):
    with pytest.warns(kshot.IncompleteStudyWarning):
        return run(*args, **options)


def fail_on_seed(monkeypatch, seed, error):
    trained = Stages.trained

    def failing(self):
        if self.job.seed == seed:
            raise error
        return trained(self)

    monkeypatch.setattr(Stages, "trained", failing)


def test_the_summary_is_students_interval_over_the_seeds(study, tmp_path):
    results = run(study | {"seeds": 5}, tmp_path)
    seeds, summary = (pd.read_csv(tmp_path / "report" / name) for name in ("seeds.csv", "summary.csv"))
    pd.testing.assert_frame_equal(seeds, results.seeds)
    pd.testing.assert_frame_equal(summary, results.summary)
    assert len(summary) == 2
    for line in summary.itertuples():
        values = seeds[seeds.shot == line.shot].value
        assert values.nunique() > 1
        assert (line.mean - line.ci95, line.mean + line.ci95, line.seeds) == pytest.approx(
            (*stats.t.interval(0.95, 4, values.mean(), stats.sem(values)), 5)
        )


def test_only_what_is_new_is_trained(study, tmp_path, steps_trained):
    def seeds_trained(**changes):
        steps_trained.clear()
        study.update(changes)
        assert run(study, tmp_path).complete
        return sorted(set(steps_trained))

    assert seeds_trained() == [0, 1]
    before = helpers.seeds_csv(tmp_path), helpers.stored_results(tmp_path)
    assert seeds_trained() == []
    assert (helpers.seeds_csv(tmp_path), helpers.stored_results(tmp_path)) == before
    assert seeds_trained(seeds=3) == [2]
    assert seeds_trained(test=study["test"] | {"shot": [3], "tasks": ["closed_set", "one_class"]}) == []
    frozen = {"rejector": {"type": "ocml", "frozen": {"episodes": 3}}}
    assert seeds_trained(methods={"Renamed": {}, "Frozen": frozen}) == []
    assert seeds_trained(methods={"Joint": {"rejector": "ocml"}}) == [0, 1, 2]


def test_changed_images_under_the_same_names_are_not_served_from_the_cache(photos, tmp_path):
    study = helpers.tiny_study(photos)
    before = run(study, tmp_path / "a").seeds
    helpers.write_photos(photos, seed=1)
    after = run(study, tmp_path / "a").seeds
    assert not after.equals(before)
    assert after.equals(run(study, tmp_path / "b").seeds)


def test_studies_share_a_cache(study, tmp_path, steps_trained):
    first = run(study, tmp_path / "a", cache=tmp_path / "cache")
    steps_trained.clear()
    assert run(study, tmp_path / "b", cache=tmp_path / "cache").seeds.equals(first.seeds)
    assert not steps_trained
    assert not (tmp_path / "b/stages").exists()


def test_a_method_scores_the_same_alone_and_in_company(shared_photos, tmp_path):
    study = helpers.rich_study(shared_photos)
    together = run(study, tmp_path / "a").seeds
    alone = run(study | {"methods": {"Both": study["methods"]["Both"]}}, tmp_path / "b").seeds
    assert together[together.method == "Both"].reset_index(drop=True).equals(alone)


def test_what_a_method_cannot_do_is_a_dash_with_a_reason_and_no_row(study, tmp_path):
    study["methods"] = {"Plain": {}, "Ranks": {"rejector": "max_probability"}, "Decides": {"rejector": "threshold"}}
    study["test"] |= {"tasks": ["closed_set", "one_class", "open_set"], "shot": 1}
    summary = run(study, tmp_path).summary.set_index(["method", "task", "metric"]).sort_index()
    assert list(summary.loc["Plain"].index) == [("closed_set", "accuracy")]
    assert list(summary.loc["Ranks"].index) == [
        ("closed_set", "accuracy"),
        ("open_set", "accuracy"),
        ("open_set", "auroc"),
    ]
    assert len(summary.loc["Decides"]) == 1 + 4 + 5
    assert set(summary.loc["Decides", "one_class"].way) == {1}
    assert summary["mean"]["Plain", "closed_set", "accuracy"] == summary["mean"]["Decides", "open_set", "accuracy"]
    tables = (tmp_path / "report/tables.md").read_text()
    for reason in ("Plain: has no rejector", "Ranks: a softmax over one class", "Ranks: ranks queries without"):
        assert reason in tables


def test_a_grid_reports_every_value_for_the_methods_that_have_the_setting(study, tmp_path):
    study["methods"]["CPH"] = {"prototypes": {"type": "cph", "frozen": {"episodes": 3}}}
    study["grid"] = {"train.way": [2, 3], "prototypes.alpha": [0, 1]}
    run(study, tmp_path)
    seeds = pd.read_csv(tmp_path / "report/seeds.csv", dtype=str, keep_default_na=False)
    assert list(seeds.columns[-3:]) == ["value", "train.way", "prototypes.alpha"]
    values = seeds.groupby(["method", "train.way", "prototypes.alpha"]).value.agg(tuple)
    assert len(values) == 2 + 4
    assert values["CPH", "3", "0"] == values["ProtoNet", "3", ""] != values["CPH", "3", "1"]


@pytest.mark.parametrize("error", [Diverged("the loss was nan"), MemoryError("out of memory")])
def test_a_failed_seed_is_named_and_never_averaged_away(error, study, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        fail_on_seed(patch, 1, error)
        results = incomplete(study | {"seeds": 3}, tmp_path)
    assert "ProtoNet, seed 1" in results.problems[0]
    assert str(error) in results.problems[0]
    assert results.summary["mean"].isna().all()
    assert set(results.summary.seeds) == {2}
    assert "incomplete: 2 of 3 seeds" in (tmp_path / "report/tables.md").read_text()
    assert str(error) in kshot.status(tmp_path).failures[0]
    # A crash is tried again. A divergence would only repeat itself.
    assert (incomplete if isinstance(error, Diverged) else run)(study | {"seeds": 3}, tmp_path).complete == isinstance(
        error, MemoryError
    )


def test_the_winner_has_the_best_mean_over_search_seeds_and_is_retrained_on_fresh_ones(study, tmp_path):
    results = run(study | {"search": SEARCH}, tmp_path)
    by_rate, finals = {}, set()
    for result in helpers.stored_results(tmp_path).values():
        job = result["job"]
        if job["split"] == "val":
            by_rate.setdefault(job["method"]["train"]["lr"], {})[job["seed"]] = result["metrics"].get(
                SEARCH["maximize"]
            )
        else:
            finals.add((job["method"]["train"]["lr"], job["seed"]))
    means = {rate: (scores[-1] + scores[-2]) / 2 for rate, scores in by_rate.items() if rate != 1e30}
    trials = results.trials.set_index("train.lr")
    assert trials.score.dropna().to_dict() == pytest.approx(means)
    assert finals == {(max(means, key=means.get), 0), (max(means, key=means.get), 1)}
    assert trials.state[1e30] == "failed"
    assert results.complete


def test_a_trial_is_not_scored_by_its_surviving_seeds(study, tmp_path, monkeypatch):
    fail_on_seed(monkeypatch, -2, Diverged("the loss was nan"))
    results = incomplete(study | {"search": SEARCH}, tmp_path)
    assert set(results.trials.state) == {"failed"}
    assert "no trial of its search completed" in results.problems[0]
    assert results.seeds.value.isna().all()


def test_a_crash_in_a_search_leaves_no_trace_once_it_is_mended(shared_photos, tmp_path, monkeypatch):
    study, calls, fit = helpers.rich_study(shared_photos), [], fitting.fit
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "fit", lambda *args: calls.append(1) or (1 / 0 if len(calls) == 1 else fit(*args)))
        assert "trial 0, crashed: ZeroDivisionError" in incomplete(study, tmp_path / "a").problems[0]
    mended, undisturbed = run(study, tmp_path / "a"), run(study, tmp_path / "b")
    assert mended.trials.equals(undisturbed.trials)
    assert mended.seeds.equals(undisturbed.seeds)


@pytest.mark.parametrize(("checkpoints", "stopped_at"), [(4, 2), (1, 8)])
def test_hopeless_settings_stop_part_way_or_after_their_first_seed(checkpoints, stopped_at, study, tmp_path):
    study["train"]["validation"]["count"] = checkpoints
    space = {"train.lr": {"low": 1e-5, "high": 0.1, "log": True}}
    search = {"trials": 10, "sampler": "random", "parallel": 1, "prune_below": 0.7, "space": space}
    results = run(study | {"search": SEARCH | search}, tmp_path)
    stored, [arm] = helpers.stored_results(tmp_path), json.loads((tmp_path / "study.json").read_text())["arms"]
    pruned = [trial["runs"] for trial in arm["search"]["trials"] if trial["state"] == "pruned"]
    assert {len(runs) for runs in pruned} == {1}
    assert min(stored[key]["curves"]["loss"][-1][0] for [key] in pruned) == stopped_at
    assert results.trials.query("winner").state.tolist() == ["complete"]


def test_a_search_of_frozen_parts_trains_one_backbone_for_each_seed(study, tmp_path, steps_trained):
    study["methods"]["CPH"] = {"prototypes": {"type": "cph", "frozen": {"episodes": 2}}}
    results = run(study | {"search": SEARCH | {"space": {"prototypes.alpha": {"low": 0, "high": 1}}}}, tmp_path)
    assert sorted(steps_trained) == sorted([-2, -1, 0, 1] * 8)
    assert results.trials.method.tolist() == ["CPH"] * 4


def test_a_damaged_result_is_named_and_made_again(study, tmp_path, caplog):
    run(study, tmp_path)
    before, path = helpers.seeds_csv(tmp_path), next((tmp_path / "results").iterdir())
    path.write_text(path.read_text()[:100])
    with pytest.warns(kshot.IncompleteStudyWarning):
        kshot.report(tmp_path)
    assert f"{path} is damaged" in caplog.text
    run(study, tmp_path)
    assert helpers.seeds_csv(tmp_path) == before


def test_the_report_is_rebuilt_from_the_record_alone(photos, tmp_path):
    run(helpers.tiny_study(photos) | {"search": SEARCH}, tmp_path / "out")
    before = {path.name: path.read_bytes() for path in (tmp_path / "out/report").glob("*.*")}
    for folder in (photos, tmp_path / "out/stages", tmp_path / "out/report"):
        shutil.rmtree(folder)
    kshot.report((tmp_path / "out").rename(tmp_path / "moved"))
    assert {path.name: path.read_bytes() for path in (tmp_path / "moved/report").glob("*.*")} == before


def test_folders_merge_by_method_and_pool_their_seeds(study, tmp_path):
    whole = run(study | {"seeds": 4, "methods": {"ProtoNet": {}, "MN": {"head": "matching"}}}, tmp_path / "whole")
    run(study | {"seeds": 3}, tmp_path / "a")
    run(study | {"seeds": [2, 3]}, tmp_path / "b")
    run(study | {"seeds": 4, "methods": {"MN": {"head": "matching"}}}, tmp_path / "c")
    assert kshot.report(*(tmp_path / name for name in "abc"), out=tmp_path / "merged").summary.equals(whole.summary)
    assert (tmp_path / "merged/index.html").exists()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"train.lr": 0.1}, "different settings"),
        ({"precision": "bf16"}, "different precisions"),
        ({"test.query": 2}, "different tests"),
        ({"datasets.photos.image_size": 17}, "different images"),
    ],
)
def test_unlike_rows_under_one_label_do_not_merge(change, complaint, study, tmp_path):
    study["precision"] = "float32"
    run(study, tmp_path / "a")
    run(study | {"seeds": [5, 6]}, tmp_path / "b", set=change)
    with pytest.raises(kshot.InputError, match=complaint):
        kshot.report(tmp_path / "a", tmp_path / "b")


def test_a_plan_writes_nothing_and_knows_what_is_cached(study, tmp_path):
    def planned():
        plan = kshot.plan(study, out=tmp_path / "out", runner="local")
        return plan.work[["runs done", "runs to do", "backbones to train"]].sum().tolist(), plan.seconds > 0

    assert planned() == ([0, 2, 2], True)
    assert not (tmp_path / "out").exists()
    run(study, tmp_path / "out")
    assert planned() == ([2, 0, 0], False)
    study["methods"] |= {"Shares": {"rejector": "threshold"}, "Does not": {"rejector": "ocml"}}
    assert planned() == ([2, 4, 2], True)
    study |= {"search": SEARCH, "methods": {"ProtoNet": {}}}
    assert planned() == ([0, 4 * 2 + 2, 4 * 2 + 2], True)


def test_an_interruption_leaves_a_status_and_a_report_that_say_so(study, tmp_path, monkeypatch):
    fail_on_seed(monkeypatch, 1, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        run(study | {"search": SEARCH, "seeds": 3}, tmp_path)
    status = kshot.status(tmp_path)
    assert status.work[["done", "running", "failed", "missing"]].to_numpy().tolist() == [[3, 0, 1, 0], [1, 0, 0, 2]]
    assert (status.complete, status.active, len(status.best)) == (False, False, 1)
    assert "no result yet for seed 1, 2" in (tmp_path / "report/tables.md").read_text()


def test_sweeps_over_unknown_classes_and_noise_train_and_search_nothing_more(study, tmp_path, steps_trained):
    study |= {"search": SEARCH, "methods": {"ProtoNet": {"rejector": "threshold"}}}
    study["test"] |= {"tasks": ["open_set"], "shot": 1}
    plain = run(study, tmp_path)
    steps_trained.clear()
    swept = run(study | {"grid": {"test.unknown": [1, 3], "test.noise.sigma": [0, 0.5]}}, tmp_path)
    assert not steps_trained
    assert swept.trials.query("winner")["train.lr"].nunique() == 1
    values = swept.seeds.groupby(["test.unknown", "test.noise.sigma"]).value.agg(tuple)
    assert values.nunique() == 4
    assert values[3, 0] == tuple(plain.seeds.value)


def test_a_shot_matched_method_takes_each_column_from_the_model_trained_for_it(study, tmp_path):
    study["methods"] = {
        name: {"train": {"shot": shot}} for name, shot in [("One", 1), ("Two", 2), ("Matched", "matched")]
    }
    values = run(study, tmp_path).seeds.groupby(["method", "shot"]).value.agg(tuple)
    assert (values["Matched", 1], values["Matched", 2]) == (values["One", 1], values["Two", 2])
    [line] = [line for line in (tmp_path / "report/tables.md").read_text().splitlines() if "Matched" in line]
    assert line.count("±") == 2


def test_each_episode_and_class_is_kept_and_adds_up_to_the_means(study, tmp_path):
    study["methods"]["ProtoNet"]["rejector"] = "threshold"
    study["test"]["tasks"] = ["closed_set", "one_class"]
    run(study, tmp_path)
    shutil.rmtree(tmp_path / "stages")
    results, keys = kshot.report(tmp_path), ["task", "shot", "metric", "seed"]
    means = results.seeds.set_index(keys).value.sort_index()
    assert set(results.episodes.episode) == set(range(20))
    pd.testing.assert_series_equal(results.episodes.groupby(keys).value.mean(), means)
    classes = results.classes.query("task == 'closed_set'")
    assert set(classes["class"]) == {f"test{label}" for label in range(6)}
    assert set(classes.groupby(keys).queries.sum()) == {20 * 3 * 3}
    weighted = (classes.value * classes.queries).groupby([classes[key] for key in keys]).sum() / (20 * 3 * 3)
    assert weighted.tolist() == pytest.approx(means["closed_set"].tolist())


def test_a_method_is_a_dash_only_at_the_shots_that_it_cannot_do(study, tmp_path):
    study["methods"] = {
        "CLEAR": {"rejector": {"type": "clear", "frozen": {"episodes": 2}}},
        "OpenMax": {"rejector": "openmax"},
    }
    study["test"]["tasks"] = ["open_set"]
    summary = run(study, tmp_path).summary
    assert set(zip(summary.method, summary.shot, strict=True)) == {("CLEAR", 1), ("OpenMax", 2)}


def test_a_seed_that_one_folder_lacks_may_come_from_another(study, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        fail_on_seed(patch, 0, MemoryError())
        incomplete(study, tmp_path / "a")
    run(study | {"seeds": [0]}, tmp_path / "b")
    for order in ("ab", "ba"):
        merged = kshot.report(*(tmp_path / name for name in order), out=tmp_path / "merged")
        assert (merged.complete, set(merged.summary.seeds), set(merged.episodes.seed)) == (True, {2}, {0, 1})


def test_provenance_names_the_versions_that_made_cached_stages(study, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            hardware, "environment", lambda device, real=hardware.environment: real(device) | {"torch": "1.0"}
        )
        run(study, tmp_path / "a", cache=tmp_path / "cache")
    assert "1.0" in run(study, tmp_path / "b", cache=tmp_path / "cache").findings.provenance["torch"].split("; ")
