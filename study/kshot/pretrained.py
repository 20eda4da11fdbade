"""What a pretrained backbone means for a study: its weights are checked, it frames the images, and it is disclosed."""

import re
from dataclasses import replace
from functools import cache

import torch

from kshot.document import Document
from kshot.idle import Points
from kshot.schema import StudyFile
from kshot.sources import Source
from kshot_trainables.backbones.pretrained import Timm, TimmSettings
from kshot_trainables.data.source import Images
from kshot_trainables.parts import BackboneSettings, Dimensions
from kshot_trainables.settings import Refusal, one_line, some

_IMAGENET = re.compile(r"(?:\b|_)in(1|12|21|22)k")
_PARTS_OF_IMAGENET = ("mini_imagenet", "tiered_imagenet", "imagenet_fewshot", "imagenet_lt")


def backbones(points: Points) -> list[BackboneSettings]:
    """All that the study's methods may use. Weights that do not fit their network are refused."""
    found: list[BackboneSettings] = []
    for recipe, point in points:
        for params in recipe.space(point).corners:
            if (backbone := recipe.resolve(point | params).backbone) not in found:
                found.append(backbone)
                try:
                    _try(backbone)
                except Refusal as error:
                    raise recipe.error(("backbone", *error.path), str(error), point | params) from None
    return found


def _try(settings: BackboneSettings) -> None:
    if not isinstance(settings, TimmSettings):
        return
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            backbone = Timm(settings, Dimensions(3, settings.size, 0)).eval()
            backbone(torch.zeros(1, 3, settings.size, settings.size))
    except (RuntimeError, AssertionError, ValueError) as error:
        message = f"{settings.model} cannot take images of this size ({one_line(error)[:120]}). Remove it."
        raise Refusal(message, "size") from error
    backbone.load_pretrained()


def framed(document: Document, file: StudyFile, used: list[BackboneSettings]) -> StudyFile:
    """Data sets are decoded as the pretrained backbones expect, as far as the study leaves that open."""
    if not (pretrained := [backbone for backbone in used if isinstance(backbone, TimmSettings)]):
        return file
    largest, datasets = max(pretrained, key=lambda backbone: backbone.side_before_crop), dict(file.datasets)
    wanted = {"image_size": largest.side_before_crop, "resize": largest.resize}
    for label, dataset in datasets.items():
        if not isinstance(dataset, Images):
            continue
        left_open = type(dataset).model_fields.keys() - dataset.model_fields_set
        left_open -= {"image_size"} if dataset.small else set()
        if len(pretrained) == len(used):
            datasets[label] = dataset.model_copy(update={key: wanted[key] for key in wanted.keys() & left_open})
        elif "image_size" in left_open:
            raise document.error(
                ("datasets", label, "image_size"),
                f"{largest.model} takes images of {largest.side_before_crop} px, the study's other backbones "
                f"{dataset.image_size} px, and all share the decoded images. Set their size here, or give "
                f"{largest.model} a study of its own.",
            )
    return file.model_copy(update={"datasets": datasets})


def noted(sources: list[Source], used: list[BackboneSettings]) -> list[Source]:
    """Each data set's note says whether its test classes are new to the pretrained backbones."""
    pretrained = [backbone for backbone in used if isinstance(backbone, TimmSettings)]

    def note(source: Source) -> Source:
        contents = source.contents
        sentences = (overlap(each, source.dataset.type, contents.splits["test"].names) for each in pretrained)
        return replace(source, contents=contents.noting(" ".join(dict.fromkeys(sentences)), contents.splits))

    return [note(source) if pretrained and not source.data.features else source for source in sources]


def overlap(backbone: TimmSettings, dataset: str, classes: list[str]) -> str:
    """timm's tags name the ImageNet subsets that a model has seen. Classes are compared by their names."""
    tag = backbone.model.partition(".")[2]
    sizes = {int(size) for size in _IMAGENET.findall(tag)}
    if backbone.weights or not sizes:
        name = f"The backbone in {backbone.weights.name}" if backbone.weights else backbone.model
        return f"{name} was pre-trained on images that may include the test classes."
    first, fine_tuned, _ = tag.partition("ft_")
    elsewhere = fine_tuned and not _IMAGENET.search(first)
    before = "images that may include the test classes, and then on " if elsewhere else ""
    start = f"{backbone.model} was pre-trained on {before}ImageNet-{max(sizes)}k, which"
    known = frozenset().union(*map(_names, sizes))
    seen = [name for name in classes if dataset in _PARTS_OF_IMAGENET or known.intersection(_endings(name))]
    if len(seen) == len(classes):
        return f"{start} includes all {len(classes):,} test classes, so they are not novel to it."
    if seen:
        return (
            f"{start}, going by their names, includes {len(seen):,} of the {len(classes):,} test classes or a wider "
            f"class of them ({some(seen)}). Those are not novel to it."
        )
    return f"{start} has no class with the name of a test class, but may include them under other names."


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.casefold())


def _endings(name: str) -> list[str]:
    """`001.Black_footed_Albatross` is an albatross, and `toasters` shows a toaster."""
    words = _words(name)
    phrases = [" ".join(words[start:]) for start in range(len(words))]
    return [*re.findall(r"n\d{8}", name), *phrases, *(phrase.removesuffix("s") for phrase in phrases)]


@cache
def _names(thousands: int) -> frozenset[str]:
    """Each class's WordNet id and synonyms."""
    from timm.data.imagenet_info import ImageNetInfo

    described = ImageNetInfo(f"imagenet-{thousands}k").label_descriptions(as_dict=True)
    assert isinstance(described, dict)
    return frozenset([*described, *(" ".join(_words(name)) for text in described.values() for name in text.split(","))])
