"""From a study file to its arms. Everything that can be refused without decoding an image is refused here."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kshot import checks
from kshot import document as documents
from kshot.arm import Arm, Source
from kshot.document import Document, Keys
from kshot.recipe import Recipe
from kshot.schema import StudyFile
from kshot_spaces import paths
from kshot_spaces.space import Dimension, Params, Space
from kshot_trainables.data import cache as data_cache
from kshot_trainables.data.source import OnDisk, some
from kshot_trainables.hardware import Machine
from kshot_trainables.settings import Refusal, choose_from

log = logging.getLogger("kshot")


@dataclass(frozen=True)
class Study:
    document: Document
    file: StudyFile
    machine: Machine
    sources: list[Source]
    arms: list[Arm]

    @property
    def default_folder(self) -> Path:
        return Path("runs", re.sub(r"[^\w.+-]+", "-", self.file.name).strip("-.") or "study")

    def decode(self, stages: Path) -> None:
        """Fill the data cache, once for all trials."""
        for source in self.sources:
            for name, split in source.contents.splits.items():
                if not data_cache.holds(stages, split.fingerprint):
                    log.info("Decoding %s images of %s (%s).", f"{sum(split.counts):,}", source.label, name)
                    with self.document.blame("datasets", source.label):
                        data_cache.store(stages, source.dataset, split)


def prepare(study: str | Path | Mapping[str, Any], data: Path | None, changes: Mapping[str, Any]) -> Study:
    document = documents.load(study)
    for path, value in changes.items():
        document.set(path, value)
    document.values = {key: value for key, value in document.values.items() if value is not None}  # emptied sections
    with document.blame():
        file = StudyFile.model_validate(document.values)
        machine = Machine.choose(file.device, file.precision)
    recipes = [Recipe(document, file, label) for label in file.methods]
    grids = [(recipe, point) for recipe in recipes for point in _grid_points(recipe)]
    _refuse_idle_keys(document, file, grids)
    sources = _scan(document, file, data)
    arms = [Arm(source, recipe, point, machine) for source in sources for recipe, point in grids]
    for arm in arms:
        checks.check_arm(arm)
    return Study(document, file, machine, sources, arms)


def _grid_points(recipe: Recipe) -> list[Params]:
    """A grid is a space whose every point is reported. It too applies only to methods that have the setting."""
    recipe.resolve({})
    dimensions = {path: Dimension(choices=values) for path, values in recipe.file.grid.items()}
    space = Space(dimensions, lambda params: recipe.resolve(params).document())
    return list(space.walk(lambda _, dimension, __: dimension.ends()))


def _refuse_idle_keys(document: Document, file: StudyFile, grids: list[tuple[Recipe, Params]]) -> None:
    """A key of a grid or a space that no method has is a misspelling, and would silently search nothing."""
    asked: dict[Keys, list[tuple[Recipe, Params]]] = {("grid", path): grids for path in file.grid}
    used: set[Keys] = {("grid", path) for _, point in grids for path in point}
    for recipe, point in grids:
        section = recipe.search_keys("space")
        for params in recipe.space(point).corners:
            used |= {(*section, path) for path in params}
        if not isinstance(paths.get(document.values, section), str):  # a built-in space offers more than is needed
            for path in recipe.dimensions:
                asked.setdefault((*section, path), []).append((recipe, point))
    for keys, methods in asked.items():
        if keys not in used:
            settings = {path for recipe, point in methods for path in paths.flatten(recipe.resolve(point).document())}
            if keys[-1] in settings:
                raise document.error(keys, "this has no effect on any method. Check its conditions, or remove it.")
            raise document.error(keys, f"no method has this setting. {choose_from(keys[-1], sorted(settings))}")
    if file.search and all(keys[0] == "grid" for keys in used):
        raise document.error(("search", "space"), "there is nothing to search. Name settings that the methods have.")


def _scan(document: Document, file: StudyFile, data: Path | None) -> list[Source]:
    on_disk = {label: dataset for label, dataset in file.datasets.items() if isinstance(dataset, OnDisk)}
    if data and not on_disk:
        raise document.error(("datasets",), "no data set here reads a folder. Leave out --data, or use type: folder.")
    sources = []
    for label, dataset in file.datasets.items():
        if isinstance(dataset, OnDisk):
            with document.blame("datasets", label):
                path = _locate(dataset.path.expanduser(), document.folder, data, alone=len(on_disk) == 1)
            dataset = dataset.model_copy(update={"path": path})
        with document.blame("datasets", label):
            sources.append(Source(label, dataset, dataset.scan()))
        if ignored := sources[-1].contents.ignored:
            log.warning("%s: left out %d files that are no image of a class: %s.", label, len(ignored), some(ignored))
    return sources


def _locate(path: Path, beside: Path, data: Path | None, *, alone: bool) -> Path:
    """`data` is the folder that holds the data sets or, if there is only one, may be that data set itself."""
    if data is None:
        return beside / path
    inside = not path.is_absolute() and ".." not in path.parts
    if alone:
        within = data / (path if inside else path.name)
        return within if any(within.glob("*/")) else data  # a folder with no folders in it is a class
    if not inside:
        raise Refusal("--data cannot move this path. Make it relative, or change it with --set.", "path")
    return data / path
