"""What a backbone starts from: whether it comes with weights, and whether its settings for them can be honoured."""

from typing import Any

import torch

from kshot_trainables.backbones.pretrained import TimmSettings
from kshot_trainables.core import randomness
from kshot_trainables.core.settings import ConfigError, one_line
from kshot_trainables.model import catalogue
from kshot_trainables.model.model import build_backbone
from kshot_trainables.parts import Backbone, BackboneSettings, Dimensions
from kshot_trainables.weights import checkpoints, loading

_CPU = torch.device("cpu")


def _build(settings: BackboneSettings, dimensions: Dimensions, seed: int = 0) -> Backbone:
    with randomness.seeded(seed, _CPU):
        return build_backbone(settings, dimensions).eval()


def comes_with_weights(settings: BackboneSettings, dimensions: Dimensions) -> bool:
    """Whether the backbone starts from weights that have already learned something."""
    if settings.checkpoint or isinstance(settings, TimmSettings):
        return True
    if settings.type in catalogue.CATALOGUE["backbone"]:
        return False
    return _starts_alike(settings, dimensions)


def _starts_alike(settings: BackboneSettings, dimensions: Dimensions) -> bool:
    """A user's backbone may load weights anywhere, or for some settings only. Those are the same for every seed."""
    try:
        first, second = (_build(settings, dimensions, seed) for seed in (0, 1))
        for backbone in (first, second):
            backbone.load_pretrained()
    except (Exception, SystemExit):  # its run will crash too, and show where
        return False
    for one, other in zip(first.parameters(), second.parameters(), strict=False):
        could_be_random = one.ndim > 1 and one.min() < one.max()  # unlike a bias, or a layer of zeros
        if could_be_random and torch.equal(one, other):
            return True
    return False


def check(settings: BackboneSettings, dimensions: Dimensions) -> None:
    """Refuse weights that do not fit, and settings for weights that would do nothing."""
    _refuse_unused_settings(settings)
    if isinstance(settings, TimmSettings):
        _check_size(settings, dimensions).load_pretrained()
        return
    if settings.read_out and settings.read_out.blocks_read > 1:
        _check_the_blocks_read(settings, dimensions)
    if settings.checkpoint:
        _check_weights(settings, dimensions)
    elif "weights" in settings.watched_files():
        _refuse_unread_weights(settings, dimensions)
    if settings.type == "identity" or settings.type not in catalogue.CATALOGUE["backbone"]:
        _check_normalisation(settings, dimensions)


def _stated(settings: BackboneSettings, name: str) -> Any:
    """The value that the study gives to one of kshot's settings for a backbone, or None."""
    if settings.inherits(name) and name in settings.model_fields_set:
        return getattr(settings, name)
    return None


def _refuse_unused_settings(settings: BackboneSettings) -> None:
    fine_tune = _stated(settings, "fine_tune")
    if fine_tune and settings.fixed:
        raise ConfigError(
            f"{settings.type} declares itself fixed. Remove this, or `fixed` in its Settings.", "fine_tune"
        )
    if fine_tune is False and not settings.fixed:
        raise ConfigError("this freezes weights that kshot loads, and there are none. Add weights.", "fine_tune")
    if _stated(settings, "weights_prefix") and not settings.checkpoint:
        raise ConfigError("kshot loads no file of weights here. Add weights, or remove this.", "weights_prefix")


def _check_the_blocks_read(settings: BackboneSettings, dimensions: Dimensions) -> None:
    assert settings.read_out
    blocks = len(_build(settings, dimensions).blank_maps(dimensions)) - 1
    if settings.read_out.blocks_read > blocks:
        raise ConfigError(f"{settings.type} has only {blocks} blocks. Read no more.", "pool", "blocks")


def _check_size(settings: TimmSettings, dimensions: Dimensions) -> Backbone:
    try:
        backbone = _build(settings, dimensions)
        with torch.no_grad():
            backbone(torch.zeros(1, 3, settings.size, settings.size))
    except ConfigError:
        raise
    except (RuntimeError, AssertionError, ValueError) as error:
        message = f"{settings.model} cannot take images of this size ({one_line(error)[:120]}). Remove it."
        raise ConfigError(message, "size") from error
    return backbone


def _check_weights(settings: BackboneSettings, dimensions: Dimensions) -> None:
    backbone = _build(settings, dimensions)
    try:
        backbone.load_pretrained()
    except ConfigError:
        _refuse_other_channels(settings, backbone, dimensions)
        raise
    if not backbone.has_loaded_checkpoint:
        raise ConfigError(
            f"{settings.type} has a load_pretrained of its own. Call super().load_pretrained() in it or, if it reads "
            "the file itself, declare weights in its Settings.",
            "weights",
        )


def _refuse_unread_weights(settings: BackboneSettings, dimensions: Dimensions) -> None:
    """A backbone that declares `weights` must read the file itself, or it stays random."""
    if catalogue.lookup("backbone", settings.type).load_pretrained is not Backbone.load_pretrained:
        return
    if comes_with_weights(settings, dimensions):
        return
    try:
        loading.load(_build(settings, dimensions), settings.watched_files()["weights"][0], settings.type)
    except ConfigError:  # the file is for something else than its layers
        return
    raise ConfigError(
        f"{settings.type} declares weights in its Settings, and never loads them. Remove them there, and kshot will.",
        "weights",
    )


def _image_channels(state: dict[str, torch.Tensor]) -> set[int]:
    """Whether a network has convolutions that take one channel, three, or both."""
    return {value.shape[1] for value in state.values() if value.ndim == 4} & {1, 3}


def _refuse_other_channels(settings: BackboneSettings, backbone: Backbone, dimensions: Dimensions) -> None:
    """Say so if the weights do not fit because they are for grey images and these are in colour, or the reverse."""
    assert settings.checkpoint
    own = _image_channels(backbone.state_dict())
    given = _image_channels(checkpoints.read(settings.checkpoint))
    if own == {1} and given == {3}:
        cause = "colour images, and these are grey. Give mean three values, and the first layer three channels"
    elif own == {3} and given == {1} and dimensions.channels == 1:
        cause = "grey images. Give mean and std as one number each: 0 and 1 if it took pixels as they are"
    elif own == {3} and given == {1}:
        cause = "grey images, and these are in colour. Use other weights"
    else:
        return
    raise ConfigError(f"the network in {settings.checkpoint} takes {cause}.", "weights")


def _check_normalisation(settings: BackboneSettings, dimensions: Dimensions) -> None:
    """A backbone with its own `activations` may never read mean and std."""
    stated = [name for name in ("mean", "std") if _stated(settings, name)]
    if not (stated or settings.checkpoint):
        return
    with_other_values = settings.model_copy(update=dict.fromkeys(stated, (0.123,)))
    size = dimensions.image_size
    images = torch.linspace(0, 1, size * size).view(1, 1, size, size).repeat(1, dimensions.channels, 1, 1)
    try:
        with torch.no_grad():
            given = _build(settings, dimensions).activations(images)
            changed = _build(with_other_values, dimensions).activations(images)
    except RuntimeError as error:
        if settings.input_channels(dimensions.channels) == dimensions.channels:
            return  # its run will crash too, and show where
        raise ConfigError("these images are grey. Give mean and std as one number each.", "mean") from error
    if stated and all(map(torch.equal, given, changed)):
        raise ConfigError(f"{settings.type} scales its pixels itself, so this would do nothing. Remove it.", stated[0])
