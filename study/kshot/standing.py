"""Where a study stands, from its folder alone."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from kshot.collect import collect
from kshot.index import describe
from kshot.store import Store

STATES = ("done", "pruned", "running", "failed", "missing")
_STATE_OF_A_RESULT = {"complete": "done", "pruned": "pruned", "diverged": "failed", "crashed": "failed"}


@dataclass(frozen=True)
class Status:
    """What `status` returns."""

    name: str
    work: pd.DataFrame  # a line for each method's trials and one for its seeds, counted by state
    best: pd.DataFrame  # the best trial so far of each search
    failures: list[str]
    active: bool
    complete: bool


def standing(store: Store) -> Status:
    index, active = store.index(), store.in_use()
    running = set(index.running if active else ())
    work, best, failures = [], [], []
    for arm in index.arms:
        where, name = {"dataset": arm.dataset, "method": arm.label}, f"{arm.dataset}, {arm.label}"
        if search := arm.search:
            trials = Counter({"missing": search.budget - len(search.trials)})
            for trial in search.trials:
                waiting = "running" if running.intersection(trial.runs) else "missing"
                trials[{"complete": "done", "open": waiting}.get(trial.state, trial.state)] += 1
                failures += [f"{name}, trial {trial.number}: {trial.cause}"] if trial.state == "failed" else []
            work.append(where | {"work": "trials"} | {state: trials[state] for state in STATES})
            if search.best is not None:
                top = search.trials[search.best]
                found = {"objective": search.objective, "score": top.score, "settings": describe(top.params, digits=3)}
                best.append(where | {"trial": top.number} | found)
        seeds = Counter({"missing": len(index.seeds) - len(arm.runs)})
        for seed, key in zip(index.seeds, arm.runs, strict=False):
            result = store.result(key)
            state = _STATE_OF_A_RESULT[result.state] if result else "missing"
            seeds["running" if key in running and state != "done" else state] += 1
            failures += [f"{name}, seed {seed}: {result.cause}"] if result and state == "failed" else []
        work.append(where | {"work": "seeds"} | {state: seeds[state] for state in STATES})
    complete = not collect([store]).problems
    return Status(index.name, pd.DataFrame(work), pd.DataFrame(best), failures, active, complete)
