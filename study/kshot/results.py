"""A study's results for a Python caller, and its report on disk."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from kshot.collect import collect
from kshot.errors import InputError
from kshot.store import Store, make_folder
from kshot_reports import report
from kshot_reports.findings import Findings
from kshot_trainables.files import atomic
from kshot_trainables.settings import choose_from

_OUR_FIGURES = re.compile(
    r"\d\d+-[a-z0-9-]*(closed-set|open-set|one-class|low-shot|long-tail|training|search|generated|superclasses)\.(png|pdf)"
)


@dataclass(frozen=True)
class Results:
    """What `run` and `report` return. The frames have the columns of the report's CSV files."""

    folder: Path  # of the report
    findings: Findings = field(repr=False)

    @cached_property
    def seeds(self) -> pd.DataFrame:
        return self.findings.seeds()

    @cached_property
    def summary(self) -> pd.DataFrame:
        return self.findings.summary()

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """Every metric of every test episode. Within a seed, episodes of one number are paired between methods."""
        return self.findings.episodes()

    @cached_property
    def classes(self) -> pd.DataFrame:
        """The accuracy on each test class's queries, over the episodes in which the class was known."""
        return self.findings.classes()

    @cached_property
    def trials(self) -> pd.DataFrame:
        """Each trial of each search, with its score on validation classes and a column for each setting."""
        lines = [
            {"dataset": row.dataset, "method": row.method, "trial": trial.number, "state": trial.state}
            | {"score": trial.score, "winner": trial.number == row.search.winner, "cause": trial.cause}
            | row.grid
            | trial.params
            for row in self.findings.rows
            if row.search
            for trial in row.search.trials
        ]
        return pd.DataFrame(lines)

    def differences(self, baseline: str) -> pd.DataFrame:
        """Each other method minus the one with this label, paired by seed, in the columns of `summary`."""
        labels = [row.line for row in self.findings.rows]
        if baseline not in labels:
            raise InputError(f"No row has the label {baseline!r}. {choose_from(baseline, dict.fromkeys(labels))}")
        return self.findings.minus(baseline).summary()

    @property
    def problems(self) -> list[str]:
        """Why the study is incomplete; empty if it is not."""
        return self.findings.problems

    @property
    def complete(self) -> bool:
        return not self.problems


def write_report(stores: list[Store], folder: Path) -> Results:
    findings = collect(stores)
    files = report.files(findings)
    make_folder(folder / "figures", "--out")
    for old in (folder / "figures").iterdir():  # of an earlier version of the study; the user's own files stay
        if _OUR_FIGURES.fullmatch(old.name) and f"figures/{old.name}" not in files:
            old.unlink()
    for name, content in files.items():
        with atomic(folder / name) as partial:
            partial.write_bytes(content)
    return Results(folder, findings)
