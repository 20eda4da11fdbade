"""One method as the study file gives it: the shared settings, under its own, under a grid's or a search's."""

import json
from typing import Any

from pydantic import ValidationError

from kshot import complaints
from kshot.document import Document, Keys
from kshot.errors import InputError
from kshot.schema import MethodSearch, StudyFile
from kshot_spaces import paths
from kshot_spaces.space import Dimension, Params, Space
from kshot_trainables.method import Method
from kshot_trainables.settings import Refusal

_DEFAULT_PARTS = {slot: Method.model_fields[slot].default for slot in ("backbone", "prototypes", "head")}


def _merge(shared: Any, own: Any) -> Any:
    """Mappings merge key by key, unless they name different types."""
    if isinstance(shared, str) and isinstance(own, dict):
        shared = {"type": shared}
    if not (isinstance(shared, dict) and isinstance(own, dict)) or own.get("type") not in (
        None,
        shared.get("type"),
    ):
        return own
    return shared | {key: _merge(shared.get(key), value) for key, value in own.items()}


class Recipe:
    def __init__(self, document: Document, file: StudyFile, label: str) -> None:
        self.document, self.file, self.label = document, file, label
        self.own = dict(file.methods[label] or {})
        with document.blame("methods", label, "search"):
            own_search = self.own.pop("search", None)
            if own_search is not None and file.search is None:
                raise Refusal("the study has no search. Add one at the top level, such as search: {trials: 24}.")
            self.own_search = MethodSearch.model_validate({} if own_search is None else own_search)
        shared = {key: document.values[key] for key in ("backbone", "train") if document.values.get(key)}
        # With the default parts spelled out, `head.temperature` has a head to belong to.
        self.values = _merge(_merge(_DEFAULT_PARTS, shared), self.own)
        self._resolved: dict[str, Method] = {}
        self._spaces: dict[str, Space] = {}

    def search_keys(self, setting: str) -> Keys:
        """Where this method's `maximize` or `space` stands in the file."""
        own = getattr(self.own_search, setting) is not None
        return ("methods", self.label, "search", setting) if own else ("search", setting)

    def search_setting(self, setting: str) -> Any:
        own = getattr(self.own_search, setting)
        return getattr(self.file.search, setting, None) if own is None else own

    @property
    def dimensions(self) -> dict[str, Dimension]:
        return self.search_setting("space") or {}

    def space(self, grid: Params) -> Space:
        """The search space at a grid point."""
        name = json.dumps(grid, default=str)
        if name not in self._spaces:
            self._spaces[name] = Space(self.dimensions, lambda params: self.resolve(grid | params).document())
        return self._spaces[name]

    def resolve(self, params: Params) -> Method:
        name = json.dumps(params, sort_keys=True, default=str)
        if name not in self._resolved:
            try:
                self._resolved[name] = Method.model_validate(paths.put_all(self.values, params))
            except ValidationError as error:
                raise self.error(*complaints.explain(error), params) from None
        return self._resolved[name]

    def error(self, keys: Keys, message: str, params: Params) -> InputError:
        """Point at the layer that gave the setting at `keys` its value."""
        path = ".".join(map(str, keys)) + "."
        for param in sorted(params, reverse=True):
            if path.startswith(f"{param}.") or param.startswith(path):
                section = ("grid",) if param in self.file.grid else self.search_keys("space")
                return self.document.error((*section, param), f"for method {self.label!r}, {message}")
        if keys and keys[0] in ("backbone", "train") and paths.get(self.own, keys) is paths.ABSENT:
            return self.document.error(keys, message)
        return self.document.error(("methods", self.label, *keys), message)
