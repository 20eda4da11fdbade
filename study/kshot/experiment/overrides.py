"""A change to a study, by --set or by a file that extends it, which something in that study would override."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kshot.config.document import Document, Keys
from kshot.config.schema import MethodExtras
from kshot.experiment.method_config import MethodConfig, of_the_test
from kshot_spaces import paths
from kshot_spaces.space import Params

log = logging.getLogger("kshot")

Points = list[tuple[MethodConfig, Params]]  # each method at each point of the grid

_SHARED = ("train", "backbone", "test")


@dataclass(frozen=True)
class _Override:
    """What replaces a changed value for some method."""

    name: str  # for the message
    keys: Keys  # where it stands in the study


class _Stated:
    """The keys that some changes state, with all keys above and below them. An override among them is intended."""

    def __init__(self, leaves: list[Keys]) -> None:
        self._leaves = set(leaves)
        self._above = {keys[:length] for keys in leaves for length in range(1, len(keys))}

    def __contains__(self, keys: Keys) -> bool:
        return keys in self._above or any(keys[:length] in self._leaves for length in range(1, len(keys) + 1))


def check(document: Document, points: Points) -> None:
    """Refuse a change that reaches no method, and name the methods that any other does not reach."""
    of_method: dict[str | int, Points] = {}
    for config, point in points:
        of_method.setdefault(config.label, []).append((config, point))
    for keys, meant in _changes(document):
        if keys[0] in _SHARED:
            _check_change(document, keys, keys, points, meant)
        elif keys[0] == "methods" and len(keys) > 2 and keys[2] not in MethodExtras.model_fields:
            _check_change(document, keys, keys[2:], of_method.get(keys[1], []), meant)


def searched(config: MethodConfig, point: Params) -> set[str]:
    """The paths of the settings that a method's search varies, at one point of the grid."""
    return {path for params in config.space(point).corners for path in params}


def _changes(document: Document) -> Iterator[tuple[Keys, _Stated]]:
    """The keys of each change that no later one undoes, with what its own file and the later changes state."""
    methods_given_whole = _Stated([keys for keys in document.changed if keys == ("methods",)])
    for keys in document.changed:
        yield keys, methods_given_whole
    later = list(document.changed)
    for extension in reversed(document.extensions):
        leaves = list(_leaves(extension, ()))
        already_seen = _Stated(later)
        later = [*later, *leaves]
        meant = _Stated(later)
        for keys in leaves:
            if keys not in already_seen and paths.get(document.values, keys) is not paths.ABSENT:
                yield keys, meant


def _leaves(values: Any, keys: Keys) -> Iterator[Keys]:
    """The keys of each value that a file states."""
    if isinstance(values, dict):
        for key, value in values.items():
            yield from _leaves(value, (*keys, key))
    elif isinstance(values, list) and keys == ("methods",):  # labels, of which some come with settings
        for item in values:
            if isinstance(item, dict):
                yield from _leaves(item, keys)
    else:
        yield keys


def _check_change(document: Document, keys: Keys, setting: Keys, points: Points, meant: _Stated) -> None:
    """`keys` is where the change stands in the study, and `setting` is its place within a method."""
    reached = False
    overridden: dict[str, str] = {}
    for config, point in points:
        override = _override(config, point, setting, shared=keys == setting)
        if override is None or override.keys in meant:
            reached = True
        else:
            overridden[config.label] = override.name
    if overridden and not reached:
        by = next(iter(overridden.values()))
        raise document.error(keys, f"{by} replaces this. Change it there, or remove it there.")
    for label, by in overridden.items():
        log.warning("%s", document.error(keys, f"this does not reach method {label!r}, where {by} replaces it."))


def _override(config: MethodConfig, point: Params, setting: Keys, *, shared: bool) -> _Override | None:
    """What replaces a setting for this method, if anything. `shared` says that the setting is given for all methods."""
    path = ".".join(map(str, setting))
    for swept, value in point.items():
        if path == swept or path in paths.flatten({swept: value}):
            return _Override("the grid", ("grid", swept))
    if path in searched(config, point):
        return _Override("the search", (*config.search_keys("space"), path))
    if shared and not of_the_test(path):
        stated = paths.get(config.document.values, setting)
        merged = paths.get(config.values, setting)
        if not _survives(stated, merged):
            return _Override("the method's own value", ("methods", config.label, *setting))
    return None


def _survives(stated: Any, merged: Any) -> bool:
    """Whether a shared value is still there, once a method's own settings are laid over it."""
    if stated is paths.ABSENT or stated == merged:
        return True
    if not isinstance(merged, dict):
        return False
    if isinstance(stated, dict):
        return stated.get("type") in (None, merged.get("type"))
    return stated is True or (isinstance(stated, str) and stated == merged.get("type"))
