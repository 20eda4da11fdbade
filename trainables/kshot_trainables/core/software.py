"""The code and libraries that decide a run's numbers. Finding them imports none of them."""

from functools import cache
from importlib import metadata
from pathlib import Path

import kshot_trainables
from kshot_trainables.core.files import digest

_LIBRARIES = ("kshot", "torch", "torchvision", "timm", "numpy", "numba", "scikit-learn", "pillow")


@cache
def versions() -> dict[str, str]:
    """A hash of this package's source, and the version of each library.

    Build tags are left out, so that a driver with torch's CPU build can have workers with its CUDA build.
    """
    sources = sorted(Path(kshot_trainables.__file__).parent.rglob("*.py"))
    code = digest([path.read_text(encoding="utf-8") for path in sources])[:12]
    return {"code": code} | {name: metadata.version(name).partition("+")[0] for name in _LIBRARIES}


def differences(expected: dict[str, str], found: dict[str, str]) -> list[str]:
    """A phrase for each version that is not the expected one, such as "torch 2.5, not 2.6"."""
    return [
        f"{name} {found.get(name, 'missing')}, not {value}"
        for name, value in expected.items()
        if found.get(name) != value
    ]


def mismatch(node: str, expected: dict[str, str], found: dict[str, str]) -> str | None:
    """Why a `node` with the versions `found` cannot take part in a study, or None if it can."""
    different = differences(expected, found)
    if not different:
        return None
    return (
        f"The node {node} has {'; '.join(different)}, so its numbers would differ from the others'. Install this "
        "checkout of kshot there with its constraints.txt, as `ray up` does."
    )
