"""The ways in which a result was not obtained as a paper's was."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, get_args

from kshot_reports.cell import Cell
from kshot_reports.published.measured import Data, Measured
from kshot_reports.published.papers import Benchmark, Paper, Traits

Kind = Literal["data", "crop", "budget", "metric", "settings"]

_RANKINGS = ("auroc", "average_precision")  # no threshold can move these


class Departure(NamedTuple):
    kind: Kind
    text: str


def in_order(departures: Iterable[Departure]) -> list[Departure]:
    return sorted(dict.fromkeys(departures), key=lambda departure: get_args(Kind).index(departure.kind))


def kinds(departures: Iterable[Departure]) -> str:
    return ", ".join(dict.fromkeys(departure.kind for departure in departures))


def has(measured: Measured, wanted: Traits, paths: Iterable[str]) -> bool:
    return all(measured.traits.get(path) == wanted[path] for path in paths if path in wanted)


def of_data(data: Data, benchmarks: dict[str, Benchmark]) -> list[Departure]:
    """From whichever of the benchmarks it is meant to be."""
    benchmark = benchmarks.get(data.type)
    if benchmark is None:
        names = " and ".join(benchmark.name for benchmark in benchmarks.values())
        return [Departure("data", f"the paper's result is on {names}")]
    found = []
    if data.classes != benchmark.classes:
        found.append(_instead("data", "the number of classes", data.classes, benchmark.classes))
    elif benchmark.images and data.images != benchmark.images:
        found.append(_instead("data", "the number of images", data.images, benchmark.images))
    for split, usual in benchmark.wordnet_ids.items():
        ids = {each for name in data.names[split] for each in re.findall(r"n\d{8}", name)}
        if others := ids.difference(usual):
            text = f"{len(others)} of the {len(data.names[split])} classes in {split} are not those of the usual split"
            found.append(Departure("data", text))
    if data.image_size != benchmark.image_size:
        found.append(_instead("data", "image_size", data.image_size, benchmark.image_size))
    for path, theirs in benchmark.settings.items():
        ours = data.settings.get(path, theirs)
        if ours != theirs:
            found.append(_instead("data", path, ours, theirs))
    if benchmark.whole and data.crop != "whole":
        ours = "are cropped to the object" if data.crop == "cropped" else "may be cropped"
        found.append(Departure("crop", f"these images {ours}, and the paper's are whole"))
    return found


def of_budget(measured: Measured, paper: Paper, *, tuned: bool = False) -> Iterator[Departure]:
    for path, least in paper.budget.items():
        ours = measured.traits.get(path, least)
        if ours < least and (tuned or path != "search.trials"):
            yield Departure("budget", f"{path} is {_shown(ours)} of {_shown(least)}")


def of_method(measured: Measured, cell: Cell, wanted: Traits, paper: Paper) -> list[Departure]:
    """How a row departs from the `wanted` settings. A setting that its parts do not have does not count."""
    found = list(of_budget(measured, paper, tuned=wanted.get("tuned", False)))
    if measured.traits.get("transductive") and not wanted.get("transductive"):
        found.append(Departure("settings", "the method is transductive, and the paper's is not"))
    if measured.traits.get("backbone.weights"):
        found.append(Departure("settings", "the backbone comes from a file of weights"))
    found += _of_the_read_out(measured.traits)
    for path, theirs in wanted.items():
        ours = measured.traits.get(path, theirs)
        calibration = path == "rejector.calibration"
        if ours == theirs or path == "tuned" or (calibration and cell.metric in _RANKINGS):
            continue
        kind: Kind = "metric" if calibration or path.startswith("test.") else "settings"
        found.append(_instead(kind, path, ours, theirs))
    return found


def _of_the_read_out(traits: Traits) -> Iterator[Departure]:
    """Both papers flatten Conv64's maps, average those of a ResNet, and embed each image once."""
    usual = "flatten" if traits.get("backbone.type") == "conv64" else "mean"
    read_out = traits.get("backbone.pool.type") or traits.get("backbone.pool") or usual
    if read_out != usual:
        yield _instead("settings", "backbone.pool", read_out, usual)
    if traits.get("backbone.average_flips"):
        yield _instead("settings", "backbone.average_flips", ours=True, theirs=False)


def _instead(kind: Kind, what: str, ours: Any, theirs: Any) -> Departure:
    return Departure(kind, f"{what} is {_shown(ours)} in place of {_shown(theirs)}")


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return " / ".join(map(_shown, value))
    return f"{value:,.10g}" if type(value) in (int, float) else str(value).lower()
