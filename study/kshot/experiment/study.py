"""From a study file to its variants. Everything that can be refused without decoding an image is refused here."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kshot.config import extends
from kshot.config.document import Document
from kshot.config.schema import StudyFile
from kshot.experiment import autofit, feasibility, limits, pretrained, unused_settings
from kshot.experiment.datasets import Source, scan
from kshot.experiment.method_config import method_configs
from kshot.experiment.variant import Variant
from kshot_trainables.core import plugins
from kshot_trainables.core.hardware import Gpus, Machine
from kshot_trainables.core.settings import ConfigError
from kshot_trainables.model import part_checks


@dataclass(frozen=True)
class Study:
    """A study that has passed every check, with its data sets and a variant for each row of its report."""

    document: Document
    file: StudyFile
    machine: Machine
    sources: list[Source]
    variants: list[Variant]

    @property
    def default_folder(self) -> Path:
        return Path("runs", re.sub(r"[^\w.+-]+", "-", self.file.name).strip("-.") or "study")

    def decode(self, stages: Path) -> None:
        """Fill the data cache, once for all trials. A data set goes before those that train on it."""
        for source in sorted(self.sources, key=lambda source: source.dataset.train_on is not None):
            needed = {name for variant in self.variants if variant.source is source for name in variant.splits}
            with self.document.blame("datasets", source.label):
                source.decode(stages, needed)


def prepare(
    study: str | Path | Mapping[str, Any],
    data: Path | None,
    changes: Mapping[str, Any],
    gpus: Callable[[], Gpus] | None = None,
    *,
    planning: bool = False,
) -> Study:
    """Read a study, find its data, and check all that can be checked before any work.

    Args:
        study: A YAML file, the name of a built-in study, or a study's values.
        data: What `--data` names.
        changes: What `--set` gives, by dotted key.
        gpus: Gives the GPUs of the cluster that the study runs on. By default, this machine's are used.
        planning: Whether the study is only planned. A benchmark's files may then be absent.
    """
    document = extends.load(study)
    plugins.look_in(*document.part_folders())
    for_any_images = autofit.adopt(document, data)
    for path, value in changes.items():
        document.set(path, value)
    document.values = {key: value for key, value in document.values.items() if value is not None}  # emptied sections
    with document.blame():
        file = StudyFile.model_validate(document.values)
    if for_any_images:
        file = autofit.fit(document, file, data)
    limits.check_size(document, file)
    points = [(config, point) for config in method_configs(document, file) for point in config.grid_points()]
    unused_settings.check(document, file, points)
    with document.blame():
        machine = Machine.choose(file.device, file.precision, gpus() if gpus else None, file.cuda_kernels)
    backbones = pretrained.backbones(points)
    sources = scan(document, pretrained.framed(document, file, backbones), data, planning=planning)
    sources = pretrained.noted(sources, backbones)
    variants = [Variant(source, config, point, machine) for source in sources for config, point in points]
    for variant in variants:
        feasibility.check_variant(variant)
        _check_own_parts(variant)
    feasibility.tell_of_small_validation_classes(variants)
    if not (planning or gpus):
        limits.check_memory(variants)
    return Study(document, file, machine, sources, variants)


def _check_own_parts(variant: Variant) -> None:
    for params in variant.space.corners:
        try:
            part_checks.check_classes(variant.method(params))
        except ConfigError as error:
            raise variant.config.error(error.path, str(error), variant.grid | params) from None
