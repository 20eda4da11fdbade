"""`tables.tex`, to `\\input` into a paper that loads booktabs."""

import re

from kshot_reports.findings import Findings
from kshot_reports.tables import Table, tables

_GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi πpi ρrho σsigma "
    "τtau υupsilon φphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΦPhi ΨPsi ΩOmega"
)
_MATH = {word[0]: word[1:] for word in f"{_GREEK} ±pm ×times ≤leq ≥geq →to".split()}
_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {character: rf"$\{name}$" for character, name in _MATH.items()}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "–": r"\textendash{}", "`": r"\textasciigrave{}"}
    # At the start of a row, these would be read as arguments of the line break before it.
    | {"[": "{[}", "*": "{*}"}
)


def escape(text: str) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(_ESCAPES))


def render(findings: Findings) -> str:
    warning = "This study is incomplete." if findings.problems else ""
    return "% Needs \\usepackage{booktabs}\n\n" + "\n".join(_table(table, warning) for table in tables(findings))


def _table(table: Table, warning: str) -> str:
    def line(row: list[str]) -> str:
        return " & ".join(map(escape, row)) + r" \\"

    caption = escape(" ".join([f"{table.title}.", warning, table.caption, *table.notes]))
    lines = [r"\begin{table}", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}", rf"\caption{{{caption}}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\toprule", line(table.header)]
    for name, rows in table.blocks:
        lines += [r"\midrule"]
        lines += [rf"\multicolumn{{{len(table.header)}}}{{l}}{{\emph{{{name}}}}} \\"] if name else []
        lines += map(line, rows)
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])
