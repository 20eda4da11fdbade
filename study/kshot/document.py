"""A study file as nested values, with the command line's changes, and where each value came from."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from kshot import complaints
from kshot.errors import InputError
from kshot_spaces import builtin, paths
from kshot_trainables.settings import Refusal, choose_from

Keys = tuple[str | int, ...]

_TEXT = "tag:yaml.org,2002:str"
_COLLECTIONS = ("datasets", "methods", "grid", "space")
_ALWAYS_TEXT = ("name", "description", "path", "baseline")  # `path: 2024.10` is no number


@dataclass
class Document:
    values: Any
    file: str
    folder: Path = field(default_factory=Path)  # what the paths in it are relative to
    places: dict[Keys, str] = field(default_factory=dict)
    changed: list[Keys] = field(default_factory=list)

    def set(self, path: str, value: Any) -> None:
        """Settings merge as a method's own do, a collection is replaced, and null removes an entry of one."""
        keys = self._expand_space(path)
        self.places = {known: place for known, place in self.places.items() if known[: len(keys)] != keys}
        self.places[keys] = f"{self.file}, as changed by --set"
        labels = paths.get(self.values, keys[:1]) if keys[0] in ("methods", "datasets") else None
        if isinstance(labels, dict) and keys[1:] and keys[1] not in labels and (keys[2:] or value is None):
            raise self.error(keys, f"there is no label {keys[1]!r}. {choose_from(keys[1], labels)}")
        collection, holder = "".join(keys[-2:-1]), paths.get(self.values, keys[:-1])
        if value is None and collection in _COLLECTIONS and isinstance(holder, dict):
            self.values = paths.put(self.values, keys[:-1], {k: v for k, v in holder.items() if k != keys[-1]})
            return
        leaves = paths.flatten(value) if isinstance(value, dict) and keys[-1] not in _COLLECTIONS else {}
        self.changed += [(*keys, *leaf.split(".")) for leaf in leaves] or [keys]
        if keys[-1] not in _COLLECTIONS and collection not in ("grid", "space"):
            value = paths.merge(paths.get(self.values, keys), value)
        self.values = paths.put(self.values, keys, value)

    def folder_of(self, *keys: str) -> Path:
        """What the path at `keys` is relative to."""
        return self.folder

    def _expand_space(self, path: str) -> tuple[str, ...]:
        """The keys of a path, once any built-in space that it leads into is written out."""
        space = split(self.values, path)[:-1]
        if space[-2:] == ["search", "space"] and isinstance(name := paths.get(self.values, space), str):
            with self.blame(*space):
                self.values = paths.put(self.values, space, named_space(name))
        return tuple(split(self.values, path))

    def error(self, keys: Keys, message: str) -> InputError:
        prefixes = (tuple(map(str, keys[:length])) for length in range(len(keys), 0, -1))
        place = next((self.places[prefix] for prefix in prefixes if prefix in self.places), self.file)
        return InputError(": ".join(filter(None, [place, ".".join(map(str, keys)), message])))

    @contextmanager
    def blame(self, *keys: str) -> Iterator[None]:
        """Turn a complaint about something under `keys` into a message that points at the file."""
        try:
            yield
        except (ValidationError, Refusal) as error:
            inner, message = complaints.explain(error)
            raise self.error((*keys, *inner), message) from None


def split(values: Any, path: str) -> list[str]:
    """Split at the dots, except for those within a label or within a key of `grid` or `space`."""
    keys: list[str] = []
    while path:
        known = [key for key in values if f"{path}.".startswith(f"{key}.")] if isinstance(values, dict) else []
        if keys == ["grid"] or keys[-2:] == ["search", "space"]:
            within_a_range = (key for key in known if path[len(key) + 1 :] in ("low", "high", "step", "log"))
            key = next(within_a_range, path)
        else:
            key = max(known, key=len, default=path.partition(".")[0])
        keys.append(key)
        values, path = paths.get(values, [key]), path[len(key) + 1 :]
    return keys


def load(study: str | Path | Mapping[str, Any]) -> Document:
    """A file, a built-in study by name, or a study's values."""
    if isinstance(study, Mapping):
        return Document(dict(study), "the study")
    path, built_in = Path(os.path.expanduser(study)), builtin.files("studies")
    if not path.is_file() and str(study) in built_in:
        document = read(built_in[str(study)], f"the built-in study {study}")
        document.folder = Path()
    elif path.is_file():
        document = read(path, str(study))
    else:
        problem = "is a folder, not a study file" if path.is_dir() else "is neither a file nor a built-in study"
        raise InputError(f"{study} {problem}. {choose_from(study, built_in)}")
    if not isinstance(document.values, dict):
        raise document.error((), "this holds no study. A study has the keys datasets and methods.")
    document.values.setdefault("name", path.stem)
    return document


def named_space(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    spaces = builtin.files("spaces")
    if given not in spaces:
        raise Refusal(f"there is no built-in space named {given!r}. {choose_from(given, spaces)}")
    return read(spaces[given], given).values["space"]


def read(path: Path, file: str) -> Document:
    try:
        document = parse(path.read_bytes(), file)
    except OSError as error:
        raise InputError(f"{file} cannot be read ({error.strerror}). Check its permissions.") from None
    document.folder = path.parent
    return document


def parse(text: bytes | str, file: str) -> Document:
    """YAML 1.2, in which 1e-3 is a number and `no` is a word."""
    document, yaml = Document(None, file), YAML(typ="safe", pure=True)
    try:
        if (root := yaml.compose(text)) is not None:
            _survey(root, (), document)
            document.values = yaml.constructor.construct_document(root)
    except (YAMLError, ValueError, KeyError) as error:  # the last two from a tag that its value does not fit
        raise InputError(_explain_yaml(error, file)) from None
    except RecursionError:
        raise InputError(f"{file}: an alias contains itself. Remove it.") from None
    return document


def _survey(node: Node, keys: Keys, document: Document) -> None:
    """Note each key's line, refuse a repeated key, and keep labels as they were typed."""
    if isinstance(node, SequenceNode):
        for position, item in enumerate(node.value):
            _survey(item, (*keys, str(position)), document)
    elif isinstance(node, MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise InputError(f"{document.file}, line {line}: a key is a list or mapping. Put it in quotes.")
            document.places[*keys, key.value] = f"{document.file}, line {line}"
            if key.value in lines:
                message = f"this key is repeated from line {lines[key.value]}. Keep one of the two."
                raise document.error((*keys, key.value), message)
            lines[key.value] = line
            if key.value != "<<":
                key.tag = _TEXT
            kind = str(value.tag).rpartition(":")[2]
            if kind == "timestamp" or (key.value in _ALWAYS_TEXT and kind in ("int", "float", "bool")):
                value.tag = _TEXT
            _survey(value, (*keys, key.value), document)


def _explain_yaml(error: Exception, file: str) -> str:
    if (mark := getattr(error, "problem_mark", None)) is None:
        return f"{file}: this is not YAML text ({str(error).splitlines()[0]}). Save it as UTF-8."
    problem = re.sub(r"\s+", " ", getattr(error, "problem", ""))
    remedy = (
        "Indent with spaces, not tabs."
        if "\\t" in problem
        else "Check its indentation, brackets, quotes and no-break spaces."
    )
    return f"{file}, line {mark.line + 1}: this is not valid YAML ({problem}). {remedy}"


def parse_change(change: str) -> tuple[str, Any]:
    """`KEY=VALUE` from the command line, the value being YAML."""
    key, equals, text = (part.strip() for part in change.partition("="))
    if not (key and equals and text):
        raise InputError(f"--set {change}: write KEY=VALUE, such as train.episodes=500.")
    as_typed = key.rpartition(".")[2] in _ALWAYS_TEXT and (key, text) != ("baseline", "null")
    return key, text if as_typed else parse(text, f"--set {key}").values
