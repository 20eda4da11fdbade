"""A report on disk. Nothing is made again that is there, unchanged, from the same findings and the same code."""

from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

import kshot_reports
from kshot.errors import InputError
from kshot.store import Store, make_folder
from kshot_reports.figures.chart import Chart
from kshot_reports.findings import Findings
from kshot_trainables.files import atomic, content_digest, digest, write_text

MANIFEST = "kshot-report.json"


class _Manifest(BaseModel):
    format: Literal[1] = 1
    source: str = ""  # a digest of all that the report was made from; empty while it is being written
    charts: dict[str, str] = {}  # likewise, for each figure
    files: dict[str, str] = {}  # a digest of each. No other file in the folder is ours to delete.


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return b""


@cache
def _code() -> str:
    sources = sorted(path for path in Path(kshot_reports.__file__).parent.rglob("*.*") if path.suffix != ".pyc")
    return digest([content_digest(path.read_bytes()) for path in sources], metadata.version("matplotlib"))


def write(findings: Findings, stores: list[Store], folder: Path) -> None:
    make_folder(folder / "figures", "--out")
    details = [[content_digest(_read(path)) for path in sorted(store.folder.glob("details/[!.]*"))] for store in stores]
    # Details know a class by its number, and no fingerprint covers its name.
    names = [record.class_names for store in stores for record in store.index().datasets.values()]
    new = _Manifest(source=digest(_code(), repr(findings), details, names))
    try:
        old = _Manifest.model_validate_json(_read(folder / MANIFEST))
    except ValidationError:
        old = _Manifest()
    there = (path.relative_to(folder).as_posix() for pattern in ("*", "figures/*") for path in folder.glob(pattern))
    ours = {name: _read(folder / name) for name in there if name in old.files}
    intact = {name: content for name, content in ours.items() if content_digest(content) == old.files[name]}
    if old.source == new.source and intact.keys() == old.files.keys():
        return
    from kshot_reports import report

    def drawn(chart: Chart) -> report.Drawn:
        png, pdf = report.figure_files(chart)
        new.charts[chart.name] = digest(_code(), repr(chart))
        same = old.charts.get(chart.name) == new.charts[chart.name] and png in intact and pdf in intact
        return (intact[png], intact[pdf]) if same else report.draw(chart)

    files = report.files(findings, drawn)
    if all(folder != store.report for store in stores):
        for path in (folder / name for name in files.keys() - old.files.keys() if (folder / name).exists()):
            raise InputError(f"{path} is not kshot's, and would be overwritten. Choose another --out.")
    new.files = {name: content_digest(content) for name, content in files.items()}
    # If this is cut short, the next one still knows every file as its own.
    write_text(folder / MANIFEST, _Manifest(files=old.files | new.files).model_dump_json())
    for name in ours.keys() - files.keys():
        (folder / name).unlink(missing_ok=True)
    for name, content in files.items():
        if content != intact.get(name):
            with atomic(folder / name) as partial:
                partial.write_bytes(content)
    write_text(folder / MANIFEST, new.model_dump_json())
