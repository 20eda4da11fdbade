import itertools
import time

from kshot_trainables.pipeline import stages
from kshot_trainables.pipeline.stage_cache import StageCache
from kshot_trainables.pipeline.stopwatch import Stopwatch
from kshot_trainables.pipeline.trial import run_trial
from kshot_trainables.training import trainer
from tests.trainables import cases


def test_what_the_caller_does_between_pieces_does_not_count(monkeypatch):
    clock = [0]
    monkeypatch.setattr(time, "process_time", lambda: clock[0])

    def work():
        for seconds in (1, 2):
            clock[0] += seconds
            yield
        clock[0] += 4

    watch = Stopwatch("cpu")
    for _ in watch.timing(work()):
        clock[0] += 100
    assert watch.seconds == 7


def test_a_training_that_is_resumed_keeps_the_time_before_its_checkpoint(tmp_path, monkeypatch, steps_trained):
    monkeypatch.setattr(time, "process_time", lambda: len(steps_trained))  # a second for each step
    monkeypatch.setattr(stages, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setitem(trainer._PIXELS_IN_A_BLOCK, "cpu", 1)
    job = cases.job(cases.glyph_data(tmp_path), train={"validation": {"count": 1}})
    trial = run_trial(job, tmp_path)
    list(itertools.islice(trial, 3))
    trial.close()
    result = cases.result_of(job, tmp_path)
    assert len(steps_trained) == StageCache(tmp_path).read_seconds(job.train_key(8)) == 8
    assert [cost.preparing for cost in result.costs.values()] == [8]
