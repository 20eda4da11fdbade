"""The names that a study file may use, and the classes behind them."""

from typing import Any

from pydantic import BeforeValidator

from kshot_trainables.core.settings import Settings
from kshot_trainables.core.slots import Slot
from kshot_trainables.parts import READ_OUTS

CATALOGUE = {
    "data set": {
        "glyphs": "data.glyphs:Glyphs",
        "omniglot": "data.benchmarks.omniglot:Omniglot",
        "mini_imagenet": "data.benchmarks.mini_imagenet:MiniImageNet",
        "cub": "data.benchmarks.cub:Cub",
        "cifar_fs": "data.benchmarks.cifar_fs:CifarFs",
        "tiered_imagenet": "data.benchmarks.tiered_imagenet:TieredImageNet",
        "imagenet_fewshot": "data.benchmarks.imagenet_fewshot:ImageNetFewShot",
        "imagenet_lt": "data.benchmarks.imagenet_lt:ImageNetLongTail",
        "folder": "data.folder:Folder",
        "features": "data.features:Features",
    },
    "backbone": {
        "conv64": "backbones.conv64:Conv64",
        "resnet10": "backbones.resnet:ResNet10",
        "resnet12": "backbones.resnet12:ResNet12",
        "resnet18": "backbones.resnet:ResNet18",
        "resnet50": "backbones.resnet:ResNet50",
        "timm": "backbones.pretrained:Timm",
        "identity": "backbones.identity:Identity",
    },
    "read-out": READ_OUTS.built_in,
    "augmenter": {
        "hallucinator": "augmenters.hallucinator:Hallucinator",
        "intra_class_transfer": "augmenters.intra_class_transfer:IntraClassTransfer",
    },
    "prototypes": {"mean": "prototypes.mean:Mean", "cph": "prototypes.cph:ClassPrototypeHallucination"},
    "head": {
        "protonet": "heads.protonet:ProtoNet",
        "relation": "heads.relation:RelationNet",
        "gaussian": "heads.gaussian:GaussianEmbedding",
        "model_regression": "heads.model_regression:ModelRegression",
        "ocml": "heads.ocml:OcmlEnsemble",
        "matching": "heads.matching:MatchingNetwork",
        "cosine": "heads.cosine:CentredCosine",
        "linear": "heads.linear:Linear",
        "posterior": "heads.posterior:PosteriorHead",
        "simpleshot": "heads.simpleshot:SimpleShot",
        "baseline_pp": "heads.baseline_pp:BaselinePlusPlus",
        "meta_baseline": "heads.meta_baseline:MetaBaseline",
        "r2d2": "heads.r2d2:R2D2",
        "metaoptnet": "heads.metaoptnet:MetaOptNet",
        "feat": "heads.feat:Feat",
        "dn4": "heads.dn4:DN4",
        "frn": "heads.frn:FeatureReconstruction",
        "anil": "heads.anil:Anil",
        "maml": "heads.maml:Maml",
        "finetune": "heads.finetune:FineTuning",
        "soft_kmeans": "heads.soft_kmeans:SoftKMeans",
        "bd_cspn": "heads.bd_cspn:BdCspn",
        "laplacianshot": "heads.laplacianshot:LaplacianShot",
        "tim": "heads.tim:Tim",
        "pt_map": "heads.pt_map:PtMap",
    },
    "rejector": {
        "threshold": "rejectors.threshold:Threshold",
        "max_probability": "rejectors.max_probability:MaxProbability",
        "meta_bce": "rejectors.meta_bce:MetaBce",
        "meta_bce_c": "rejectors.meta_bce:MetaBceC",
        "ocml": "rejectors.ocml:OneClassMetaLearning",
        "clear": "rejectors.clear:Clear",
        "ocsvm": "rejectors.one_class_svm:OneClassSvm",
        "svdd": "rejectors.one_class_svm:Svdd",
        "deep_svdd": "rejectors.deep_svdd:DeepSvdd",
        "openmax": "rejectors.openmax:OpenMax",
        "posterior": "rejectors.posterior:PosteriorRejector",
        "knn": "rejectors.knn:NearestNeighbours",
        "snatcher": "rejectors.snatcher:Snatcher",
        "oslo": "rejectors.oslo:Oslo",
    },
    "loss": {
        "global_classifier": "losses.global_classifier:GlobalClassifier",
        "open_set_entropy": "losses.open_set_entropy:OpenSetEntropy",
    },
    "pre-training loss": {
        "cross_entropy": "losses.cross_entropy:CrossEntropy",
        "cosine": "losses.cosine:CosineCrossEntropy",
    },
}


def _slot(kind: str, base: str, settings_base: str | None = None, **options: Any) -> Slot:
    return Slot(kind, CATALOGUE[kind], base, settings_base, **options)


_SLOTS = {
    slot.kind: slot
    for slot in (
        _slot("data set", "data.dataset:DataSet", advice="kshot_trainables.data.own.OwnData"),
        _slot("backbone", "parts:Backbone", "parts:BackboneSettings"),
        READ_OUTS,
        _slot("augmenter", "augmenters.augmenter:Augmenter", "augmenters.augmenter:AugmenterSettings", optional=True),
        _slot("prototypes", "parts:Prototypes", "parts:PartSettings"),
        _slot("head", "parts:Head", "parts:HeadSettings"),
        _slot("rejector", "parts:Rejector", "parts:RejectorSettings", optional=True),
        _slot("loss", "parts:Part", "parts:LossSettings"),
        _slot("pre-training loss", "parts:PretrainingLoss", "parts:PartSettings"),
    )
}


def lookup(kind: str, name: str) -> Any:
    """The class behind a built-in name, or behind a user's `module:Class`."""
    return _SLOTS[kind].lookup(name)


def version(kind: str, name: str) -> object:
    """What stands for a class's code in the cache keys."""
    return _SLOTS[kind].version(name)


def settings_of(kind: str, name: str) -> type[Settings]:
    """A data set is its own settings model. A part, being a module, carries one."""
    found = lookup(kind, name)
    return getattr(found, "Settings", found)


def named(kind: str) -> BeforeValidator:
    """Reads `name` or `{type: name, ...settings}` into the settings model of that entry."""

    def read(given: Any) -> Settings:
        return _SLOTS[kind].read(given)

    return BeforeValidator(read)
