"""Hyperparameter and reproducibility studies in few-shot image classification."""

from kshot.api import IncompleteStudyWarning, plan, report, run, status, ui
from kshot.api import list as list  # not in __all__, where it would hide the built-in
from kshot.errors import InputError

__all__ = ["IncompleteStudyWarning", "InputError", "plan", "report", "run", "status", "ui"]
