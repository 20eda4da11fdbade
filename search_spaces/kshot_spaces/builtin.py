"""The studies and search spaces that ship with kshot, as YAML files."""

from pathlib import Path
from typing import Literal


def files(kind: Literal["studies", "spaces"]) -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parent / kind).glob("*.yaml"))}
