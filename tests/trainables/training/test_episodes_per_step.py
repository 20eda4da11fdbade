"""Several episodes for one step of the optimiser."""

import contextlib
import itertools

import pytest
import torch

from kshot_trainables.core.episodes import Sampler
from kshot_trainables.core.optimisation import Loop, Optimisation
from kshot_trainables.core.tasks import Shape
from kshot_trainables.model.training_settings import Train
from kshot_trainables.pipeline import stages
from kshot_trainables.pipeline.trial import run_trial
from kshot_trainables.training import trainer
from tests.trainables import cases
from tests.trainables.pipeline.test_trial import forget, numbers


def test_a_step_is_torchs_on_the_mean_loss_of_its_episodes():
    sampler = Sampler(torch.full((6,), 8), Shape(way=3, shot=2, query=2), 0)
    ours, theirs = (torch.nn.Parameter(torch.ones(6)) for _ in range(2))

    def loss(weights, episode):
        return (weights * episode.query[0] / 10 - 1).square().sum()

    loop = Loop(torch.nn.ParameterList([ours]), Optimisation(lr=0.1, schedule="linear"), 12, sampler, (), 3)
    losses = loop.run(0, 12, lambda episode, _: loss(ours, episode))

    optimiser = torch.optim.Adam([theirs], 0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, 4)
    expected = []
    for first in range(0, 12, 3):
        mean = sum(loss(theirs, sampler.draw(number, number + 1)) for number in range(first, first + 3)) / 3
        optimiser.zero_grad()
        mean.backward()
        optimiser.step()
        schedule.step()
        expected += 3 * [mean.item()]
    torch.testing.assert_close(ours, theirs)
    assert losses == pytest.approx(expected)


def test_checkpoints_fall_between_steps():
    assert Train(episodes=20, episodes_per_step=4, validation={"count": 3}).checkpoints() == [4, 12, 20]


def test_episodes_that_leave_a_step_short_are_refused():
    with pytest.raises(ValueError, match="10 episodes cannot be divided into steps of 4"):
        Train(episodes=10, episodes_per_step=4)


def test_maml_with_several_episodes_a_step_resumes_exactly(tmp_path, monkeypatch, steps_trained):
    train = {"episodes": 6, "episodes_per_step": 2, "validation": {"count": 2, "episodes": 2, "query": 2}}
    job = cases.job(cases.glyph_data(tmp_path), cases.method_with("head", "maml"), train)
    undisturbed = numbers(cases.result_of(job, tmp_path))
    monkeypatch.setattr(trainer, "_PIXELS_IN_A_BLOCK", {"cpu": 1})
    monkeypatch.setattr(stages, "SECONDS_BETWEEN_CHECKPOINTS", -1)
    forget(tmp_path)
    steps_trained.clear()
    with contextlib.closing(run_trial(job, tmp_path)) as trial:
        list(itertools.islice(trial, 3))
    assert len(steps_trained) == 4
    assert numbers(cases.result_of(job, tmp_path)) == undisturbed
    assert len(steps_trained) == 6
