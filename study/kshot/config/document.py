"""A study file as nested values, with the command line's changes, and where each value came from."""

import os
import re
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from kshot.config import messages
from kshot.config.document_size import MOST_CHARACTERS, TOO_DEEP, Size
from kshot.errors import InputError
from kshot_spaces import builtin, paths
from kshot_trainables.core.settings import ConfigError, choose_from, listed

Keys = tuple[str | int, ...]

_TEXT = "tag:yaml.org,2002:str"
_LABELLED = ("datasets", "methods")
_OPTIONAL_LABELS = ("baseline", "train_on")
_ALWAYS_TEXT = ("name", "description", "path", "extends", *_OPTIONAL_LABELS)  # `path: 2024.10` is no number


@dataclass
class Document:
    """A study's values before they are validated. It knows where each came from, so that an error can point there."""

    values: Any
    file: str  # its name in messages
    folder: Path = field(default_factory=Path)  # what the paths in it are relative to
    path: Path | None = None
    built_in: bool = False
    places: dict[Keys, str] = field(default_factory=dict)  # the file and line of each key
    folders: dict[Keys, Path] = field(default_factory=dict)  # of the values that come from a file that it extends
    changed: list[Keys] = field(default_factory=list)  # by --set
    extensions: list[Any] = field(default_factory=list)  # what each user's file with `extends` states, oldest first

    def set(self, path: str, value: Any) -> None:
        """Apply `--set path=value`. Settings merge, a collection is replaced, and null removes an entry of one."""
        Size(f"--set {path[:100]}").count_all(value, level=path.count("."))
        keys = self._expand_space(path)
        before = self.values
        old = paths.get(before, keys)
        chooses_labels = len(keys) == 1 and keys[0] in _LABELLED and isinstance(value, list | str)
        if chooses_labels and isinstance(old, dict):
            self._keep_labels(keys, list(listed(value)))
        else:
            self._set_value(keys, value)
        self.drop_orphans(before, stated={changed[0] for changed in self.changed})

    def _keep_labels(self, keys: tuple[str, ...], items: list[Any]) -> None:
        """Apply `--set methods=[A, B: settings]`."""
        places = self.places
        self._blame_set_for(keys)
        kept, changes = self._select(keys, paths.get(self.values, keys), items)
        self.values = paths.put(self.values, keys, kept)
        self.places = places | self.places  # the entries that stay are still those of the file
        for label, change in changes.items():
            self.set(f"{keys[0]}.{label}", change)

    def _blame_set_for(self, keys: Keys) -> None:
        """From now on, an error at or below `keys` points at --set."""
        self.places = {known: place for known, place in self.places.items() if not _starts_with(known, keys)}
        self.places[keys] = f"{self.file}, as changed by --set"

    def _set_value(self, keys: tuple[str, ...], value: Any) -> None:
        self._blame_set_for(keys)
        # A label may be added, but one that is changed or removed must be there.
        labels = paths.get(self.values, keys[:1])
        if keys[0] in _LABELLED and isinstance(labels, dict) and (len(keys) > 2 or (len(keys) == 2 and value is None)):
            self._refuse_unknown(keys[:2], labels)

        holder = paths.get(self.values, keys[:-1])
        if value is None and _is_collection(keys[:-1]) and isinstance(holder, dict):
            others = {label: entry for label, entry in holder.items() if label != keys[-1]}
            self.values = paths.put(self.values, keys[:-1], others)
            return

        leaves = paths.flatten(value) if isinstance(value, dict) and not _is_collection(keys) else {}
        changed = [(*keys, *leaf.split(".")) for leaf in leaves] or [keys]
        self.changed += changed
        for inherited in list(self.folders):  # a path that --set gives is not relative to an extended file
            if any(_starts_with(inherited, each) for each in changed):
                del self.folders[inherited]
        merged = self.merge(keys, paths.get(self.values, keys), value, replace_collections=True)
        self.values = paths.put(self.values, keys, merged)

    def merge(self, keys: Keys, old: Any, new: Any, *, replace_collections: bool) -> Any:
        """The value at `keys`, once `new` is laid over `old`. Both --set and `extends` change a study by this.

        Settings merge by `paths.merge`, as a method's own do over the shared ones. This adds the rules for the
        collections `datasets`, `methods`, `grid` and `space`: --set replaces one, and `extends` changes its entries.
        """
        if _is_collection(keys):
            return new if replace_collections else self._merge_collection(keys, old, new)
        if _is_collection(keys[:-1]) and keys[-2] not in _LABELLED:
            return new  # the values of a grid's key or of a dimension
        if not isinstance(old, dict):
            return paths.merge(old, new)
        if _name_of(new) and (default := self._default_part(keys)):
            # Settings that name no part are the default part's. The new name then keeps or replaces them.
            old = {"type": default} | old
        if "type" in old or not isinstance(new, dict):
            return paths.merge(old, new)
        merged = dict(old)
        for key, value in new.items():
            merged[key] = self.merge((*keys, key), old.get(key), value, replace_collections=replace_collections)
        return merged

    def _merge_collection(self, keys: Keys, old: Any, new: Any) -> Any:
        """A mapping adds, changes and removes entries. A list keeps only those that it names."""
        if keys[-1] == "space" and isinstance(new, dict | list):
            with self.blame(*map(str, keys)):
                old = named_space(old)
        if not isinstance(old, dict):
            return new
        if isinstance(new, list):
            entries, changes = self._select(keys, old, new)
        elif isinstance(new, dict) and new:
            entries = dict(old)
            changes = new
        else:
            return new
        for label, change in changes.items():
            if change is None:
                self._refuse_unknown((*keys, label), old)
            entries[label] = self.merge((*keys, label), old.get(label), change, replace_collections=False)
        return {label: entry for label, entry in entries.items() if entry is not None}

    def _default_part(self, keys: Keys) -> str | None:
        """The name of the part that fills the slot at `keys` if none is named there. None if that is no such slot."""
        if keys == ("backbone",):
            return default_parts()["backbone"]
        if len(keys) != 3 or keys[0] != "methods":
            return None
        if keys[2] == "backbone" and (shared := _name_of(self.values.get("backbone"))):
            return shared
        return default_parts().get(str(keys[2]))

    def _select(self, keys: Keys, entries: dict[str, Any], items: list[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The entries that a list names, in its order, and the changes of those items that are `label: settings`."""
        for known, place in list(self.places.items()):  # errors look a place up by its label, not by its position
            below = known[len(keys) :]
            if _starts_with(known, keys) and len(below) > 1 and str(below[0]).isdecimal():
                self.places[*keys, *below[1:]] = place
        kept: dict[str, Any] = {}
        changes: dict[str, Any] = {}
        for item in items:
            given = item if isinstance(item, dict) else {str(item): None}
            for label, change in given.items():
                if label in kept:
                    raise self.error((*keys, label), "this is listed twice. List it once.")
                if change is None:
                    self._refuse_unknown((*keys, label), entries)
                else:
                    changes[label] = change
                kept[label] = entries.get(label)
        return kept, changes

    def _refuse_unknown(self, keys: Keys, entries: dict[str, Any]) -> None:
        if keys[-1] not in entries:
            raise self.error(keys, f"there is no label {keys[-1]!r}. {choose_from(keys[-1], entries)}")

    def drop_orphans(self, before: dict[str, Any], stated: Container[str | int]) -> None:
        """Drop `baseline` and `search` when their methods are removed, and the methods' searches with the study's.

        `before` are the values before the change, and `stated` the sections that the change itself gives.
        """
        old = before.get("methods")
        new = self.values.get("methods")
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return
        baseline = self.values.get("baseline")
        if "baseline" not in stated and isinstance(baseline, str) and baseline in old and baseline not in new:
            self.values = self.values | {"baseline": None}
        search = self.values.get("search")
        if search is None and before.get("search") is not None:
            for label in _with_a_search(new):
                self.values = paths.put(self.values, ["methods", label, "search"], None)
        elif isinstance(search, dict) and not search.get("space") and _with_a_search(old) and not _with_a_search(new):
            self.values = self.values | {"search": None}

    def folder_of(self, *keys: str | int) -> Path:
        """What the path at `keys` is relative to."""
        return self.folders.get(keys, self.folder)

    def part_folders(self) -> list[Path]:
        """Where a user's `module:Class` is looked for: beside the study, beside what it extends, and here."""
        folders = [self.folder, *self.folders.values(), Path.cwd()]
        return list(dict.fromkeys(folder.absolute() for folder in folders))

    def _expand_space(self, path: str) -> tuple[str, ...]:
        """The keys of a path, once any built-in space that it leads into is written out."""
        space = split(self.values, path)[:-1]
        name = paths.get(self.values, space)
        if space[-2:] == ["search", "space"] and isinstance(name, str):
            with self.blame(*space):
                self.values = paths.put(self.values, space, named_space(name))
        return tuple(split(self.values, path))

    def error(self, keys: Keys, message: str) -> InputError:
        """An error that names the file and the line of the value at `keys`, or of the nearest key above it."""
        prefixes = (tuple(map(str, keys[:length])) for length in range(len(keys), 0, -1))
        place = next((self.places[prefix] for prefix in prefixes if prefix in self.places), self.file)
        return InputError(": ".join(filter(None, [place, ".".join(map(str, keys)), message])))

    @contextmanager
    def blame(self, *keys: str) -> Iterator[None]:
        """Turn a complaint about something under `keys` into a message that points at the file."""
        try:
            yield
        except (ValidationError, ConfigError) as error:
            inner, message = messages.explain(error)
            raise self.error((*keys, *inner), message) from None


def default_parts() -> dict[str, str]:
    """The name of the part in each slot that cannot be empty."""
    from kshot_trainables.model.method import Method  # imports torch, which reading a file does not need

    return {slot: Method.model_fields[slot].default for slot in ("backbone", "prototypes", "head")}


def _is_collection(keys: Keys) -> bool:
    """Whether the value at `keys` holds entries, each under a label or a dotted path, and not settings."""
    return keys in (("datasets",), ("methods",), ("grid",)) or keys[-2:] == ("search", "space")


def _starts_with(keys: Keys, prefix: Keys) -> bool:
    return keys[: len(prefix)] == prefix


def _name_of(part: Any) -> Any:
    return part.get("type") if isinstance(part, dict) else part


def _with_a_search(methods: dict[str, Any]) -> list[str]:
    return [label for label, own in methods.items() if isinstance(own, dict) and own.get("search") is not None]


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
        Size("the study").count_all(study)
        return Document(dict(study), "the study")
    path = Path(os.path.expanduser(study))
    built_in = builtin.files("studies")
    if not path.is_file() and str(study) in built_in:
        document = read_built_in(str(study))
    elif path.is_file():
        document = read(path, str(study))
    else:
        problem = "is a folder, not a study file" if path.is_dir() else "is neither a file nor a built-in study"
        raise InputError(f"{study} {problem}. {choose_from(study, built_in)}")
    if not isinstance(document.values, dict):
        raise document.error((), "this holds no study. A study has the keys datasets and methods.")
    document.values.setdefault("name", str(study) if document.built_in else path.stem)
    return document


def read_built_in(name: str) -> Document:
    document = read(builtin.files("studies")[name], f"the built-in study {name}")
    document.folder = Path()  # its paths are relative to the working directory
    document.built_in = True
    return document


def named_space(given: Any) -> Any:
    """The dimensions of the built-in space that `given` names. Anything but a name is returned as it is."""
    if not isinstance(given, str):
        return given
    spaces = builtin.files("spaces")
    if given not in spaces:
        raise ConfigError(f"there is no built-in space named {given!r}. {choose_from(given, spaces)}")
    return read(spaces[given], given).values["space"]


def read(path: Path, file: str) -> Document:
    """Read a YAML file. `file` is its name in messages."""
    try:
        with path.open("rb") as stream:
            text = stream.read(MOST_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"{file} cannot be read ({error.strerror}). Check its permissions.") from None
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{file} is over the limit of {MOST_CHARACTERS:,} bytes. Check that it is the right file.")
    document = parse(text, file)
    document.folder = path.parent
    document.path = path
    return document


def parse(text: bytes | str, file: str, keys: Keys = ()) -> Document:
    """YAML 1.2, in which 1e-3 is a number and `no` is a word. `keys` lead to the text's place in a study."""
    document = Document(None, file)
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _stopping_early(Size(file))
    try:
        root = yaml.compose(text)
        if root is not None:
            _survey(root, keys, document, Size(file))
            document.values = yaml.constructor.construct_document(root)
    except (YAMLError, ValueError, KeyError) as error:  # the last two from a tag that its value does not fit
        raise InputError(_explain_yaml(error, file)) from None
    except RecursionError:
        raise InputError(f"{file}: {TOO_DEEP}") from None
    return document


def _stopping_early(size: Size) -> type[Composer]:
    """Parsing is slow, so a file of too many values is refused before all of them are parsed."""

    class Counting(Composer):
        def compose_node(self, parent: Any, index: Any) -> Any:
            is_key = index is None
            if not is_key:
                size.count(level=0, characters=0)
            return super().compose_node(parent, index)

    return Counting


def _survey(node: Node, keys: Keys, document: Document, size: Size) -> None:
    """Note each key's line, refuse a repeated key or too many values, and keep labels as they were typed."""
    size.count(len(keys), len(node.value) if isinstance(node, ScalarNode) else 0)
    if isinstance(node, SequenceNode):
        for position, item in enumerate(node.value):
            if isinstance(item, ScalarNode) and len(keys) == 1 and keys[0] in _LABELLED:
                item.tag = _TEXT
            _survey(item, (*keys, str(position)), document, size)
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
            size.characters += len(key.value)
            if key.value != "<<":
                key.tag = _TEXT
            kind = str(value.tag).rpartition(":")[2]
            if kind == "timestamp" or (key.value in _ALWAYS_TEXT and kind in ("int", "float", "bool")):
                value.tag = _TEXT
            _survey(value, (*keys, key.value), document, size)


def _explain_yaml(error: Exception, file: str) -> str:
    if (mark := getattr(error, "problem_mark", None)) is None:
        return f"{file}: this is not YAML text ({str(error).splitlines()[0]}). Save it as UTF-8."
    problem = re.sub(r"\s+", " ", getattr(error, "problem", ""))
    remedy = "Check its indentation, brackets, quotes and no-break spaces."
    if "\\t" in problem:
        remedy = "Indent with spaces, not tabs."
    return f"{file}, line {mark.line + 1}: this is not valid YAML ({problem}). {remedy}"


def parse_change(change: str) -> tuple[str, Any]:
    """`KEY=VALUE` from the command line, the value being YAML."""
    key, equals, text = (part.strip() for part in change.partition("="))
    if not (key and equals and text):
        raise InputError(f"--set {change}: write KEY=VALUE, such as train.episodes=500.")
    last = key.rpartition(".")[2]
    if last in _ALWAYS_TEXT and not (last in _OPTIONAL_LABELS and text == "null"):
        return key, text
    keys = (key,) if key in _LABELLED else ()  # so that labels in a list stay text
    return key, parse(text, f"--set {key}", keys).values
