"""Users' parts, named `module:Class`.

A module beside the study file is copied, with the modules there that it imports, and the copy is what runs: here and on
every worker. An installed one is imported afresh for each study. Either way its text is in the cache keys.
"""

import ast
import importlib
import importlib.util
import os
import pkgutil
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from kshot_trainables.files import digest
from kshot_trainables.settings import Refusal, one_line

Sources = dict[str, str]  # a file's path within its folder, to its bytes as Latin-1

_OURS = ("kshot", "kshot_trainables", "kshot_spaces", "kshot_reports")
_folders: list[Path] = []
_copied: dict[str, Sources] = {}  # for each module named so far; nothing for one that is installed
_digests: dict[str, str] = {}
_added: set[str] = set()  # to sys.path


def look_in(*folders: Path) -> None:
    """Start afresh, for a new study."""
    _folders[:] = folders
    for sources in _copied.values():  # or an earlier study's copies would pass for installed modules
        _forget(sources)
    sys.path[:] = [entry for entry in sys.path if entry not in _added]
    _copied.clear()
    load.cache_clear()


def beside(path: Path) -> Path:
    """A path in a part's settings is relative to the study file."""
    return Path(*_folders[:1], os.path.expanduser(path)).absolute()


def in_use() -> dict[str, Sources]:
    return dict(_copied)


def adopt(modules: dict[str, Sources]) -> None:
    """On a worker, take over what `in_use` gave on the driver."""
    for module, sources in modules.items():
        if _copied.get(module) != sources:
            _import(module, sources)


def complaint(node: str, modules: dict[str, Sources], error: BaseException) -> str:
    return (
        f"The study's own parts ({', '.join(modules)}) do not import on the node {node} ({one_line(error)}). Install "
        "what they need there."
    )


def _with_parents(module: str) -> list[str]:
    return [module.rsplit(".", cut)[0] for cut in range(module.count(".") + 1)]


def _imports(text: bytes, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{parent}.{alias.name}" for alias in node.names)


def _sources(module: str, folders: list[Path], only: str | None = None) -> Sources:
    """A module and all that it imports, as far as they lie in these folders and in the package `only`."""
    found: Sources = {}
    todo = _with_parents(module)
    while todo:
        stem = todo.pop().replace(".", "/")
        top = stem.partition("/")[0]
        if top in sys.stdlib_module_names or top in _OURS or only not in (None, top):
            continue
        files = ((name, folder / name) for folder in folders for name in (f"{stem}/__init__.py", f"{stem}.py"))
        name, path = next(((name, path) for name, path in files if path.is_file()), ("", None))
        if path and name not in found:
            found[name] = (text := path.read_bytes()).decode("latin-1")
            package = name.rpartition("/")[0].replace("/", ".")
            todo += [parent for other in _imports(text, package) for parent in _with_parents(other)]
    return found


def _installed_sources(module: str) -> Sources:
    top = module.partition(".")[0]
    if (spec := importlib.util.find_spec(top)) is None:
        raise ModuleNotFoundError(f"No module named {top!r}")
    places = spec.submodule_search_locations or [spec.origin or ""]
    return _sources(module, [Path(place).parent for place in places], top)


@cache
def _copies() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="kshot-parts-")


def write(sources: Sources, folder: Path) -> None:
    for name, text in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="latin-1", newline="")


def _forget(sources: Sources) -> None:
    for name in sources:
        for each in _with_parents(name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")):
            sys.modules.pop(each, None)


def _import(module: str, copied: Sources) -> None:
    if copied:
        folder = Path(_copies().name, digest(copied))
        write(copied, folder)
        sys.path.insert(0, str(folder))
        _added.add(str(folder))
    importlib.invalidate_caches()
    sources = copied or _installed_sources(module)
    _forget(sources)  # what is in memory may be older than these
    load.cache_clear()
    importlib.import_module(module)
    _copied[module], _digests[module] = copied, digest(sources)


@cache
def load(name: str) -> tuple[Any, str]:
    """The class, and a digest of its code."""
    module = name.partition(":")[0]
    try:
        if module == "__main__":
            raise ImportError("workers cannot import the running script or notebook")
        if module not in _copied:
            _import(module, _sources(module, _folders))
        return pkgutil.resolve_name(name), _digests[module]
    except Exception as error:  # the user's code can raise anything
        raise Refusal(
            f"{name} does not import ({one_line(error)}). Put its module beside the study file, or install it."
        ) from error
