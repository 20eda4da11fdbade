"""The thesis's small networks from features to features, gθ and hξ (Kozerawski, Tables 3.3 and 4.5)."""

from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator, model_validator
from torch import nn

from kshot_trainables.parts import PartSettings
from kshot_trainables.settings import Count, Width


class FeatureMapSettings(PartSettings):
    learns = True
    layers: Annotated[Count, Field(le=2)] = 1
    width: Width | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_width_means_two_layers(cls, given: Any) -> Any:
        return {"layers": 2} | given if isinstance(given, dict) and given.get("width") is not None else given

    @field_validator("width")
    @classmethod
    def _one_layer_has_no_width(cls, width: int | None, info: ValidationInfo) -> int | None:
        return (width or 500) if info.data.get("layers") == 2 else None


def feature_map(settings: FeatureMapSettings, inputs: int, outputs: int | None = None) -> nn.Sequential:
    outputs = outputs or inputs
    if settings.width is None:
        return nn.Sequential(nn.Linear(inputs, outputs))
    return nn.Sequential(nn.Linear(inputs, settings.width), nn.ReLU(), nn.Linear(settings.width, outputs))
