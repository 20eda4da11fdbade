import csv
import io
import math
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from kshot_reports import report
from kshot_reports.findings import Cell, Findings, Row, Search, Trial

ACCURACY, AUROC, F1 = (
    Cell("closed_set", 5, 1, "accuracy"),
    Cell("one_class", 1, 1, "auroc"),
    Cell("one_class", 1, 1, "f1"),
)
LABELS = [
    "<script>window.ran = 1</script>",
    r"[x] 50% a_b & c | $\frac{ #1 ~^",
    "=1+1",
    "*CPH* (α=0.5, gθ) -- `x`",
    '_a, "b"',
]


def row(label, values):
    search = Search("closed_set/5way-1shot/accuracy", [Trial(0, "complete", 0.5, {}, label, None)], 0)
    curves = {0: {"loss": [(1, 2.0), (2, 1.0)], "validation": [(2, 0.5)]}}
    cells = {ACCURACY: dict(enumerate(values)), AUROC: dict(enumerate(values))}
    return Row(
        "d_1", label, label, label, {}, cells, {F1: "ranks queries without deciding"}, {"head": label}, curves, search
    )


@pytest.fixture(scope="module")
def files():
    rows = [row(label, [0.5, 0.6, 0.7]) for label in LABELS] + [row("Unstable", [0.5, math.nan, 0.7])]
    captions = {("d_1", "closed_set"): "Mean ± 95% interval.", ("d_1", "one_class"): "Likewise."}
    return report.files(Findings(LABELS[0], LABELS[1], rows, captions, ["Unstable diverged."], {"a": LABELS[0]}))


def lines(files, name):
    return list(csv.reader(io.StringIO(files[name].decode())))


def test_the_csv_files_have_the_fixed_columns_and_fractions(files):
    seeds, summary = lines(files, "seeds.csv"), lines(files, "summary.csv")
    assert ",".join(seeds[0]) == "dataset,method,task,way,shot,metric,seed,value"
    assert ",".join(summary[0]) == "dataset,method,task,way,shot,metric,mean,ci95,seeds"
    assert seeds[2] == ["d_1", LABELS[0], "closed_set", "5", "1", "accuracy", "1", "0.6"]
    assert summary[1][6:] == ["0.6", "0.2484137712", "3"]  # 4.303 × 0.1 / √3
    assert "f1" not in {line[5] for line in seeds + summary}


def test_a_row_with_a_missing_seed_says_so_everywhere(files):
    assert lines(files, "summary.csv")[-1][6:] == ["", "", "2"]
    assert lines(files, "seeds.csv")[-2][6:] == ["1", ""]
    for name in ("tables.md", "tables.tex", "index.html"):
        assert b"incomplete: 2 of 3 seeds" in files[name]
        assert b"This study is incomplete" in files[name]
        assert b"ranks queries without deciding" in files[name]


def test_a_label_is_no_formula(files):
    methods = list(dict.fromkeys(line[1] for line in lines(files, "seeds.csv")[1:]))
    assert methods == [*LABELS[:2], "'=1+1", *LABELS[3:], "Unstable"]


def test_labels_stay_text_in_markdown(files):
    tokens = MarkdownIt("commonmark").enable("table").parse(files["tables.md"].decode())
    cells = [[(child.type, child.content) for child in token.children] for token in tokens if token.type == "inline"]
    for label in LABELS:
        assert cells[cells.index([("text", label)], 2) + 1] == [("text", "60.00 ± 24.84")]


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="LaTeX is not installed")
def test_the_latex_compiles_and_shows_the_labels(files, tmp_path):
    (tmp_path / "tables.tex").write_bytes(files["tables.tex"])
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{tables}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-2000:]
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path, text=True)
    for fragment in (LABELS[0], "[x] 50% a", r"& c | $\frac{ #1", "*CPH* (α=0.5, gθ) --", "60.00 ± 24.84"):
        assert fragment in text


def test_the_page_stands_alone_in_a_browser(files, browser, tmp_path):
    (tmp_path / "index.html").write_bytes(files["index.html"])
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "index.html").as_uri())
    assert requests == [page.url]
    assert page.evaluate("window.ran") is None
    assert page.locator("table").first.locator("tbody th").all_inner_texts() == [*LABELS, "Unstable"]
    assert "Unstable diverged." in page.get_by_role("alert").inner_text()
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == sum(name.endswith(".pdf") for name in files) == 4
    assert all(widths)
    page.locator("summary").first.click()
    assert page.locator("tr.winner").first.is_visible()
