"""The base of every settings model, and the error that points at a setting."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


class Refusal(ValueError):
    """Input that cannot be used. `path` leads to the key at fault; the message ends with the remedy."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


def choose_from(word: object, names: Iterable[str]) -> str:
    """The remedy for a word that is not among `names`."""
    names = list(names)
    if close := difflib.get_close_matches(str(word).lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "Remove it."


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise Refusal(f"{str(value).lower()} is not a number. Write a number.")
    return value


Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Real = Annotated[float, BeforeValidator(_not_a_flag)]
Count = Annotated[Whole, Field(ge=1)]
Way = Annotated[Whole, Field(ge=2)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Immutable, and strict about keys: a misspelt one must not fall back to a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise Refusal(f"unknown key. {choose_from(key, cls.model_fields)}", key)
        return given

    def document(self) -> dict[str, Any]:
        """Every setting, defaults included, as JSON values."""
        return self.model_dump(mode="json")
