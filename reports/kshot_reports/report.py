"""Every file of a report."""

import base64
from importlib import resources

import jinja2

from kshot_reports import figures, latex, markdown, spreadsheet
from kshot_reports.findings import Findings
from kshot_reports.tables import tables


def files(findings: Findings) -> dict[str, bytes]:
    """Their contents, by path within the report's folder."""
    pictures = figures.draw(findings)
    texts = {
        "seeds.csv": spreadsheet.render(findings.seeds()),
        "summary.csv": spreadsheet.render(findings.summary()),
        "tables.md": markdown.render(findings),
        "tables.tex": latex.render(findings),
        "index.html": _page(findings, pictures),
    }
    contents = {name: text.encode() for name, text in texts.items()}
    for picture in pictures:
        contents |= {f"figures/{picture.name}.png": picture.png, f"figures/{picture.name}.pdf": picture.pdf}
    return contents


def _page(findings: Findings, pictures: list[figures.Picture]) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.from_string((resources.files("kshot_reports") / "page.html").read_text(encoding="utf-8"))
    return template.render(findings=findings, tables=tables(findings), pictures=pictures)
