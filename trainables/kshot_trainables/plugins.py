"""Users' parts, named `module:Class`.

A module beside the study file is copied, with the modules there that it imports, and the copy is what runs: here and on
every worker. So its text can be in the cache keys, and editing it does not reach a study that is running.
"""

import importlib
import inspect
import pkgutil
import sys
import tempfile
from contextlib import suppress
from functools import cache
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from kshot_trainables.files import digest
from kshot_trainables.settings import Refusal

Sources = dict[str, str]  # a file's path within the folder, to its bytes as Latin-1

_folders: list[Path] = []
_sources: dict[str, Sources] = {}  # of each module named so far; none for one that is installed


def look_in(*folders: Path) -> None:
    """Start afresh, for a new study."""
    _folders[:] = folders
    _sources.clear()
    load.cache_clear()


def in_use() -> dict[str, Sources]:
    return dict(_sources)


def adopt(modules: dict[str, Sources]) -> None:
    """On a worker, take over what `in_use` gave on the driver."""
    for module, sources in modules.items():
        if _sources.get(module) != sources:
            _install(module, sources)


@cache
def _copies() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="kshot-parts-")


def _install(module: str, sources: Sources) -> None:
    _sources[module] = sources
    load.cache_clear()
    folder = Path(_copies().name, digest(sources))
    for name, text in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="latin-1", newline="")
        sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
    if sources:
        sys.path.insert(0, str(folder))
        importlib.invalidate_caches()
    importlib.import_module(module)


def _find(module: str) -> Sources:
    for folder in _folders:
        finder = ModuleFinder([str(folder)])
        with suppress(ImportError):
            finder.import_hook(module)
            files = (Path(file) for each in finder.modules.values() if (file := getattr(each, "__file__", None)))
            return {
                f.relative_to(folder).as_posix(): f.read_bytes().decode("latin-1") for f in files if f.suffix == ".py"
            }
    return {}


@cache
def load(name: str) -> tuple[Any, str]:
    """The class, and a digest of its code."""
    module = name.partition(":")[0]
    try:
        if module == "__main__":
            raise ImportError("workers cannot import the running script")
        if module not in _sources:
            _install(module, _find(module))
        return pkgutil.resolve_name(name), digest(_sources[module] or inspect.getsource(sys.modules[module]))
    except Exception as error:  # the user's code can raise anything
        _sources.pop(module, None)
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise Refusal(
            f"{name} does not import ({cause}). Put its module beside the study file, or install it."
        ) from error
