"""What every section, data set and part says of itself and of its settings.

It is all read from the settings models and the catalogue, so a new entry or kind needs no change here.
"""

import inspect
import json
import re
import typing
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import BaseModel, BeforeValidator
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from kshot.config.schema import MethodExtras, StudyFile
from kshot_spaces.space import Dimension
from kshot_trainables.core.settings import switch
from kshot_trainables.core.slots import Slot
from kshot_trainables.metrics.catalogue import METRICS
from kshot_trainables.model import catalogue
from kshot_trainables.model.method import Method
from kshot_trainables.tasks.catalogue import TASKS

SECTION = "section"
REQUIRED = "required"


class MethodEntry(MethodExtras, Method):
    """An entry of `methods`, as a study file gives it."""


@dataclass(frozen=True)
class Setting:
    key: str
    default: str  # as it is written in YAML; REQUIRED; or empty for a group whose own settings have the defaults
    description: str
    choices: tuple[str, ...] = ()
    kind: str | None = None  # of the catalogue, if the value names one of its entries
    group: tuple["Setting", ...] = ()  # the settings below this key

    def explanation(self) -> str:
        """The description, followed by the choices unless it names them all."""
        choices = [f"`{choice}`" for choice in self.choices]
        if all(choice in self.description for choice in choices):
            return self.description
        return f"{self.description} Choices: {', '.join(choices)}.".strip()


@dataclass(frozen=True)
class Entry:
    """A section of a study file, or something that a study file names."""

    kind: str
    name: str
    summary: str
    settings: tuple[Setting, ...] = ()
    sources: tuple[str, ...] = ()  # lines that say where it comes from, such as a paper's title and link


def sections() -> list[Entry]:
    """The top level of a study file, and then each section that has keys of its own."""
    top_level = _settings_of(StudyFile)
    without_groups = tuple(replace(setting, group=()) for setting in top_level)
    entries = [Entry(SECTION, "study", "The top level of a study file.", without_groups)]
    for setting in top_level:
        if setting.key == "methods":
            # A method's `train` has the keys of the study's, which is a section already.
            own = [replace(each, group=()) if each.key == "train" else each for each in _settings_of(MethodEntry)]
            entries.append(Entry(SECTION, "methods", "The keys of each entry of `methods`.", tuple(own)))
        elif setting.group:
            entries.append(Entry(SECTION, setting.key, setting.description, setting.group))
    entries.append(Entry(SECTION, "space", "The keys of each dimension of a search space.", _settings_of(Dimension)))
    return entries


def catalogue_entries() -> list[Entry]:
    """Every built-in task, metric, data set and part, in the catalogues' order."""
    entries = [Entry("task", name, _first_line(type(task))) for name, task in TASKS.items()]
    entries += [Entry("metric", name, _first_line(metric)) for name, metric in METRICS.items()]
    return entries + [catalogue_entry(kind, name) for kind, names in catalogue.CATALOGUE.items() for name in names]


def _first_line(described: type) -> str:
    return (inspect.getdoc(described) or "").partition("\n")[0]


def catalogue_entry(kind: str, name: str) -> Entry:
    """The first line of its class's docstring is the summary, and each later paragraph with a link is a source."""
    summary, _, rest = (inspect.getdoc(catalogue.lookup(kind, name)) or "").partition("\n")
    sources = [_one_line(paragraph) for paragraph in rest.split("\n\n") if re.search(r"https?://", paragraph)]
    model = settings_model(kind, name)
    settings = _settings_of(model) if model else ()
    return Entry(kind, name, summary, tuple(each for each in settings if each.key != "type"), tuple(sources))


def settings_model(kind: str, name: str) -> type[BaseModel] | None:
    """The model of an entry's settings, or None if the entry takes none."""
    model = catalogue.settings_of(kind, name)
    return model if _is_model(model) else None


def flattened(settings: tuple[Setting, ...], prefix: str = "") -> Iterator[Setting]:
    """Each setting and then those of its group, under dotted keys such as `augment.flip`."""
    for setting in settings:
        key = prefix + setting.key
        yield replace(setting, key=key)
        yield from flattened(setting.group, f"{key}.")


def kind_read_by(validator: Any) -> str | None:
    """The kind of entry that `Slot.read` or a function made by `catalogue.named` reads. None for any other function."""
    slot = getattr(validator, "__self__", None)
    if isinstance(slot, Slot):
        return slot.kind
    if getattr(validator, "__module__", None) != catalogue.__name__:
        return None
    return inspect.getclosurevars(validator).nonlocals.get("kind")


def _settings_of(model: type[BaseModel], instance: BaseModel | None = None) -> tuple[Setting, ...]:
    """The defaults are those of `instance`, if one is given, since a part may give a group defaults of its own."""
    settings = []
    for key, field in model.model_fields.items():
        default = field.get_default(call_default_factory=True) if instance is None else getattr(instance, key)
        settings.append(_setting(key, field, default))
    return tuple(settings)


def _setting(key: str, field: FieldInfo, default: Any) -> Setting:
    pieces = [*_pieces(field.annotation), *field.metadata]
    validators = [piece.func for piece in pieces if isinstance(piece, BeforeValidator)]
    kind = next(filter(None, map(kind_read_by, validators)), None)

    choices: list[str] = []
    for piece in pieces:
        if typing.get_origin(piece) is Literal:
            choices += map(_as_yaml, typing.get_args(piece))

    group: tuple[Setting, ...] = ()
    model = next(filter(_is_model, pieces), None)
    if model and kind is None and model is not Dimension:
        group = _settings_of(model, default if isinstance(default, model) else None)

    if field.is_required():
        shown = REQUIRED
    elif switch in validators:
        shown = _as_yaml(default not in (None, False))
    elif isinstance(default, BaseModel):
        shown = getattr(default, "type", "")
    else:
        shown = _as_yaml(default)
    return Setting(key, shown, _one_line(field.description or ""), tuple(choices), kind, group)


def _pieces(annotation: Any) -> Iterator[Any]:
    """A type, and every type and validator within it."""
    yield annotation
    for inner in typing.get_args(annotation):
        yield from _pieces(inner)


def _is_model(value: Any) -> bool:
    return isinstance(value, type) and typing.get_origin(value) is None and issubclass(value, BaseModel)


def _as_yaml(value: Any) -> str:
    value = to_jsonable_python(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, str) and value:
        return value
    return json.dumps(value).removesuffix(".0")


def _one_line(text: str) -> str:
    return " ".join(text.split())
