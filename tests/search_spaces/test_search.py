import math
import random
import statistics

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kshot_spaces.search import Outcome, Search
from tests.search_spaces.test_space import space

MIXED = {
    "train.lr": {"low": 1e-5, "high": 1, "log": True},
    "train.way": {"low": 2, "high": 30},
    "train.optimizer": ["adam", "sgd"],
    "train.momentum": {"low": 0, "high": 0.9, "when": {"train.optimizer": "sgd"}},
}


class Memory(dict):
    recall, remember = dict.get, dict.__setitem__


def search(dimensions=MIXED, memory=None, **changes):
    options = {"trials": 12, "sampler": "tpe", "startup": 4, "parallel": 3, "prune_below": 0.5, "seed": 0} | changes
    return Search(space(dimensions), Memory() if memory is None else memory, **options)


def outcome(trial):
    score = 1 - abs(math.log10(trial.params.get("train.lr", 1)) + 3) / 10
    if score / 2 < trial.floors.get(50, 0):
        return Outcome("pruned", {50: score / 2})
    return Outcome("complete", {50: score / 2, 100: score}, score)


def finished(*args, judge=outcome, **changes):
    done = search(*args, **changes)
    done.advance(judge)
    assert done.finished
    return done


def course(done):
    return [(trial.params, trial.floors, trial.outcome) for trial in done.trials]


@settings(max_examples=8)
@given(st.randoms(use_true_random=True))
def test_the_order_in_which_trials_end_changes_nothing(chance):
    slow, ended = search(), set()
    while not slow.finished:
        slow.advance(lambda trial: outcome(trial) if trial.number in ended else None)
        assert len(slow.open_trials()) <= 3
        ended.add(chance.choice(slow.open_trials() or slow.trials).number)
    assert course(slow) == course(finished())


@pytest.mark.parametrize("kept", [0.5, 1])
def test_a_resumed_search_with_more_trials_is_the_longer_search(kept):
    memory = Memory()
    finished(MIXED, memory, trials=7)
    memory = Memory(random.Random(0).sample(sorted(memory.items()), int(kept * len(memory))))
    assert course(finished(MIXED, memory)) == course(finished())


def test_another_optuna_resumes_with_the_same_suggestions(monkeypatch):
    memory = Memory()
    before = course(finished(MIXED, memory))
    monkeypatch.setattr(optuna.samplers, "TPESampler", lambda **_: optuna.samplers.RandomSampler(1))
    assert course(finished(MIXED, memory)) == before != course(finished())


def test_suggestions_made_from_a_crash_are_not_reused_once_it_is_mended():
    memory = Memory()
    finished(MIXED, memory, judge=lambda trial: Outcome("failed", {}) if trial.number < 2 else outcome(trial))
    assert course(finished(MIXED, memory)) == course(finished())


def test_values_have_their_types_and_conditions():
    every = [trial.params for trial in finished(trials=30, sampler="random").trials]
    assert all(type(params["train.way"]) is int and 2 <= params["train.way"] <= 30 for params in every)
    assert {(p["train.optimizer"], "train.momentum" in p) for p in every} == {("adam", False), ("sgd", True)}
    assert 1e-4 < statistics.median(params["train.lr"] for params in every) < 0.05  # not 0.5: the scale is log


def test_tpe_closes_in_where_random_search_does_not():
    def late_scores(sampler):
        runs = [finished(trials=30, sampler=sampler, prune_below=0, seed=seed) for seed in range(3)]
        return statistics.fmean(trial.outcome.score for done in runs for trial in done.trials[15:])

    assert late_scores("tpe") > late_scores("random") + 0.02


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_a_small_space_is_tried_once_through(sampler):
    done = finished({"train.shot": [1, 3, 5], "train.way": {"low": 2, "high": 4}}, sampler=sampler, trials=20)
    assert sorted(tuple(trial.params.values()) for trial in done.trials) == [
        (k, n) for k in (1, 3, 5) for n in (2, 3, 4)
    ]


def test_floors_are_a_quantile_of_the_trials_told_so_far():
    done = finished(judge=lambda trial: Outcome("complete", {100: trial.number / 10}, 0.5), prune_below=0.25)
    assert [trial.floors for trial in done.trials[:5]] == [{}] * 5
    assert done.trials[7].floors == {100: pytest.approx(0.1)}  # of 0, 0.1, 0.2, 0.3 and 0.4
    assert done.best().number == 0


def test_only_a_complete_trial_can_win():
    states = {
        0: Outcome("pruned", {50: 0.9}),
        1: Outcome("failed", {100: 1.0}),
        2: Outcome("complete", {100: 0.1}, 0.1),
    }
    assert finished(trials=3, judge=lambda trial: states[trial.number]).best().number == 2
    assert finished(trials=2, judge=lambda trial: states[trial.number]).best() is None


def test_methods_with_different_spaces_draw_the_same_random_values():
    few, many = finished({"train.lr": MIXED["train.lr"]}, trials=4), finished(trials=4)
    assert [t.params["train.lr"] for t in few.trials] == [t.params["train.lr"] for t in many.trials]


@pytest.mark.parametrize("seed", range(20, 30))
def test_a_range_with_steps_resumes_to_the_same_suggestions(seed):
    dimensions = {"train.momentum": {"low": 0, "high": 0.9, "step": 0.1}, "train.way": {"low": 2, "high": 8, "step": 2}}

    def judge(trial):
        return Outcome("complete", {}, -abs(trial.params["train.momentum"] - 0.3) - trial.params["train.way"] / 50)

    memory = Memory()
    finished(dimensions, memory, judge=judge, trials=10, seed=seed)
    resumed, undisturbed = (finished(dimensions, m, judge=judge, trials=20, seed=seed) for m in (memory, None))
    assert course(resumed) == course(undisturbed)
    assert [t.params for t in resumed._study.trials[-3:]] == [t.params for t in undisturbed._study.trials[-3:]]


def test_a_long_search_forgets_old_trials_but_not_the_best_and_still_resumes(monkeypatch):
    monkeypatch.setattr("kshot_spaces.search._BEST_REMEMBERED", 3)
    monkeypatch.setattr("kshot_spaces.search._LATEST_REMEMBERED", 6)
    memory = Memory()
    finished(memory=memory, trials=20)
    whole = finished(trials=40)
    assert course(finished(memory=memory, trials=40)) == course(whole)
    remembered = whole._study.trials
    assert len(remembered) < 3 + 6 + 3 + 3
    assert max(trial.value or 0 for trial in remembered) == max(t.outcome.score or 0 for t in whole.trials[:37])
