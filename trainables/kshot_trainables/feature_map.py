"""The thesis's small networks from features to features, gθ and hξ (Kozerawski, Tables 3.3 and 4.5)."""

from typing import Annotated, Any

from pydantic import Field, model_validator
from torch import nn

from kshot_trainables.parts import LearnedSettings
from kshot_trainables.settings import Count


class FeatureMapSettings(LearnedSettings):
    layers: Annotated[Count, Field(le=2)] = 1
    width: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _width_goes_with_two_layers(cls, given: Any) -> Any:
        if isinstance(given, dict):
            width = given.get("width")
            layers = given.get("layers", 1 if width is None else 2)
            return given | {
                "layers": layers,
                "width": None if layers == 1 else 500 if width is None else width,
            }
        return given


def feature_map(settings: FeatureMapSettings, features: int) -> nn.Sequential:
    if settings.width is None:
        return nn.Sequential(nn.Linear(features, features))
    return nn.Sequential(nn.Linear(features, settings.width), nn.ReLU(), nn.Linear(settings.width, features))
