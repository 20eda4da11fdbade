"""`models/`: the weights of each final run, kept outside the stage cache so that the cache may be deleted.

A file of weights is named by its content, so runs that share a backbone share its file. It is a hard link to the
cache's file where the disk allows, and then takes no space.
"""

import hashlib
import logging
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from kshot.storage.store import SavedModel, Store, link_or_copy
from kshot_trainables.core.files import atomic, digest
from kshot_trainables.core.named_files import digest_of
from kshot_trainables.core.result import Result
from kshot_trainables.core.settings import ConfigError
from kshot_trainables.model import catalogue
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.pipeline.job import Job
from kshot_trainables.pipeline.stage_cache import Folder, StageCache

log = logging.getLogger("kshot")

Weights = dict[str, dict[str, Tensor]]  # by stage, and a frozen backbone's under "backbone"

_STAGES: tuple[Folder, ...] = ("train", "fit")


class Saver:
    """Saves the model of each final run of a study as its result arrives."""

    def __init__(self, store: Store, stages: Path) -> None:
        self.store = store
        self.stages = stages
        self._backbones: dict[str, str] = {}  # a frozen backbone's file, by a digest of its settings

    def save(self, job: Job, result: Result) -> None:
        if not _is_final(result):
            return
        model = _with_cached_weights(self.store, result, self.stages)
        model.own_parts = own_parts(job.method)
        model.thresholds = result.thresholds
        if job.method.backbone.fixed and not job.data.features and "backbone" not in model.weights:
            try:
                model.weights["backbone"] = self._frozen_backbone(job)
            except ConfigError as error:
                log.warning("The frozen backbone is not saved with the study: %s", error)
        self.store.save_model(result.key, model)

    def _frozen_backbone(self, job: Job) -> str:
        """Save a frozen backbone and give its file's name. No stage holds it, and its own file may be replaced."""
        key = digest(job.method.backbone.content(), job.data.channels, job.data.image_size, job.method.large_maps)
        if key not in self._backbones:
            state = Model(job.method, job.dimensions, job.seed, torch.device("cpu")).backbone.state_dict()
            content = save({name: value.clone(memory_format=torch.contiguous_format) for name, value in state.items()})
            name = hashlib.sha256(content).hexdigest()
            self._backbones[key] = name
            if not _is_whole(self.store, name):
                with atomic(self.store.weights_path(name)) as partial:
                    partial.write_bytes(content)
        return self._backbones[key]


def save_weights(store: Store, result: Result, stages: Path) -> None:
    """Save what the cache has of a run's weights. It needs none of the run's parts."""
    if _is_final(result):
        store.save_model(result.key, _with_cached_weights(store, result, stages))


def own_parts(method: Method) -> dict[str, str]:
    """A digest of the code and the settings of each part that is a user's."""
    return {
        f"{kind} {' with '.join(part.user_classes)}": digest(part.content(), catalogue.version(kind, part.type))
        for kind, part in method.parts()
        if part.user_classes
    }


def load(store: Store, result: Result, stages: Path) -> Weights:
    """Those of a run's weights that are still there. The cache stands in for a file that is lost or damaged."""
    saved = store.model(result.key) or SavedModel()
    paths = {stage: store.weights_path(name) for stage, name in saved.weights.items() if _is_whole(store, name)}
    weights: Weights = {}
    for stage, path in (_in_cache(result, stages) | paths).items():
        try:
            weights[stage] = load_file(path)
        except SafetensorError:
            log.warning("%s is damaged.", path)
    return weights


def _is_final(result: Result) -> bool:
    return result.state == "complete" and result.job["split"] == "test"


def _in_cache(result: Result, stages: Path) -> dict[str, Path]:
    """The cache's files of a run's weights, by stage.

    Training again on another processor leaves other weights under the same key. Their curves differ from the result's,
    and then no file is given.
    """
    cached = StageCache(stages)
    if trained := cached.read("train", result.stages["train"]):
        curves = {name: [tuple(point) for point in curve] for name, curve in trained.notes["curves"].items()}
        if curves != result.curves:
            return {}
    elif result.curves:
        return {}
    paths = {stage: cached.path(stage, result.stages[stage]) for stage in _STAGES}
    return {stage: path for stage, path in paths.items() if path.is_file()}


def _with_cached_weights(store: Store, result: Result, stages: Path) -> SavedModel:
    """The run's entry in `models/`, once the weights that the cache has are linked there."""
    model = store.model(result.key) or SavedModel()
    model.weights = {stage: name for stage, name in model.weights.items() if _is_whole(store, name)}
    for stage, path in _in_cache(result, stages).items():
        name = str(digest_of(path))
        model.weights[stage] = name
        if not _is_whole(store, name):
            store.weights_path(name).unlink(missing_ok=True)
            link_or_copy(path, store.weights_path(name))
    return model


def _is_whole(store: Store, name: str) -> bool:
    """Whether the file of weights is there, with the content that it is named by."""
    return digest_of(store.weights_path(name)) == name
