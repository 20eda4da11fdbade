"""`tables.md`."""

import re

from kshot_reports.findings import Findings
from kshot_reports.tables import Table, tables


def escape(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]<>|#~&$]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(\d*)([-+]|(?<=\d)[.)])(?= )", r"\1\\\2", text)  # or it would start a list


def render(findings: Findings) -> str:
    parts = [f"# {escape(findings.title)}", escape(findings.description)]
    if findings.problems:
        parts += ["**This study is incomplete.**", "\n".join(f"- {escape(text)}" for text in findings.problems)]
    for table in tables(findings):
        parts += [f"## {escape(table.title)}", _grid(table), escape(table.caption), *map(escape, table.notes)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _grid(table: Table) -> str:
    columns = len(table.header) - 1
    lines = [[escape(text) for text in table.header], [":--", *["--:"] * columns]]
    for name, rows in table.blocks:
        lines += [[f"*{name}*", *[""] * columns]] if name else []
        lines += [[escape(text) for text in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
