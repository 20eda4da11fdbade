import json

import pytest

from tests.trainables import reference


@pytest.mark.parametrize("name", reference.CASES)
def test_numbers_do_not_change_under_one_version(name):
    stored = json.loads(reference.FILE.read_text())
    assert name in stored, "a new version: record it with `python -m tests.trainables.reference`"
    assert reference.output(name) == pytest.approx(stored[name], rel=3e-4, abs=1e-6), "raise its version"
