import csv
import io
import math
import shutil
import subprocess
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from kshot_reports import report
from kshot_reports.cell import Cell
from kshot_reports.findings import TRANSDUCTIVE, Search, StudyText, Trial
from kshot_reports.formats import frames, latex
from kshot_reports.released_tasks import RELEASED_TASKS
from kshot_reports.tables import scores
from kshot_reports.tables.table import Section, Table
from kshot_reports.task_facts import MetricFacts
from tests.reports.findings import ACCURACY, findings, row

AUROC, F1 = Cell("one_class", 1, 1, "auroc"), Cell("one_class", 1, 1, "f1")
needs_latex = pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX")
LABELS = [
    "<script>window.ran = 1</script>",
    r"[x] 50% a_b & c | $\frac{ #1 ~^",
    "=1+1",
    "*CPH* (α=0.5, gθ) -- `x`",
    '_a, "b"',
]


def searched(label, values):
    trials = [Trial(0, "complete", 0.5, {"head": label}, label, None), Trial(1, "failed", None, {}, label, label)]
    return row(
        label,
        {ACCURACY: values, AUROC: values},
        dashes={F1: "ranks queries without deciding"},
        curves={seed: {"loss": [(1, 2.0), (2, 1.0)], "validation": [(2, 0.5)]} for seed in range(3)},
        search=Search("closed_set/5way-1shot/accuracy", trials, 0),
    )


@pytest.fixture(scope="module")
def files():
    rows = [searched(label, [0.5, 0.6, 0.7]) for label in LABELS] + [searched("Unstable", [0.5, math.nan, 0.7])]
    texts = {"title": LABELS[0], "description": LABELS[1], "problems": ["Unstable diverged."]}
    winners = [StudyText("winners.yaml", f"name: </pre>{LABELS[0]} é\n")]
    return report.files(findings(*rows, **texts, provenance={"a": LABELS[0]}, winners=winners))


def lines(files, name):
    return list(csv.reader(io.StringIO(files[name].decode("utf-8-sig"))))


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
    for name in ("tables.md", "tables.tex", "tables.csv", "index.html"):
        assert b"incomplete: 2 of 3 seeds" in files[name]
        assert b"This study is incomplete" in files[name]
        assert b"ranks queries without deciding" in files[name]


def test_a_label_is_no_formula(files):
    methods = list(dict.fromkeys(line[1] for line in lines(files, "seeds.csv")[1:]))
    assert methods == [*LABELS[:2], "'=1+1", *LABELS[3:], "Unstable"]
    for name in (name for name in files if name.endswith(".csv")):
        assert not [text for line in lines(files, name) for text in line if text.startswith(("=", "+", "@"))]
    assert ["'=1+1", "60.00 ± 24.84*"] in [line[:2] for line in lines(files, "tables.csv")]


def test_labels_stay_text_in_markdown(files):
    tokens = MarkdownIt("commonmark").enable("table").parse(files["tables.md"].decode())
    cells = [[(child.type, child.content) for child in token.children] for token in tokens if token.type == "inline"]
    for label in LABELS:
        assert cells[cells.index([("text", label)], 2) + 1][1:3] == [("strong_open", ""), ("text", "60.00 ± 24.84")]


def compiled(tables, folder, packages="booktabs"):
    """The text of the paper, and LaTeX's log."""
    (folder / "tables.tex").write_bytes(tables)
    paper = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}\input{{tables}}\end{{document}}"
    (folder / "paper.tex").write_text(paper)
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=folder, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-2000:]
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, text=True), done.stdout


@needs_latex
def test_the_latex_compiles_and_shows_the_labels(files, tmp_path):
    text, _ = compiled(files["tables.tex"], tmp_path)
    for fragment in (LABELS[0], "[x] 50% a", r"& c | $\frac{ #1", "*CPH* (α=0.5, gθ) --", '"b"', "60.00 ± 24.84"):
        assert fragment in text


@needs_latex
def test_any_character_compiles(tmp_path):
    characters = [chr(code) for code in [*range(0x21, 0x530), *range(0x2010, 0x2060), 0x4E2D, 0x1F426, 0xFEFF]]
    labels = ["".join(characters[start : start + 20]) for start in range(0, len(characters), 20)]
    table = Table("鳥 é", "".join(characters[:200]), ["ы"], [("ы", [[label] for label in labels])])
    text, _ = compiled(latex.render(findings(), [Section("", [table])]).encode(), tmp_path)
    assert "[U+9CE5]" in text


@needs_latex
def test_many_long_and_wide_tables_fit_their_pages_and_lose_no_number(tmp_path):
    lines = [[f"Method {m} " + "word " * 12 * (m < 3), *(f"{m}.{c:02} ± 10.00" for c in range(20))] for m in range(90)]
    large = Table(
        "Large", "A caption. " * 60, ["Method", *map(str, range(20))], [("block", lines)], ["A note. " * 30] * 5
    )
    small = Table("Small", "", ["Method", "Accuracy"], [(None, [["A", "1"]])])
    code = latex.render(findings(), [Section("", [large, *[small] * 70])])
    text, log = compiled(code.encode(), tmp_path, "booktabs,graphicx")
    assert (text.count("± 10.00"), b"Overfull" in log, b"too large" in log) == (90 * 20, False, False)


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
    assert "1 of 2 trials failed" in page.locator(".failures").inner_text()
    for link in page.locator("nav a").all():
        assert page.locator(f"h2{link.get_attribute('href')}").inner_text() == link.inner_text()
    with page.expect_download() as download:
        page.get_by_role("link", name="winners.yaml").click()
    assert download.value.path().read_bytes() == files["winners.yaml"] == page.locator("pre").text_content().encode()
    page.locator("summary").nth(1).click()
    assert page.locator("tr.winner").first.is_visible()


def test_a_table_follows_a_metric_that_is_no_fraction_and_better_when_lower():
    loss = ACCURACY._replace(metric="loss")
    task = RELEASED_TASKS["closed_set"]
    metrics = task.metrics | {"loss": MetricFacts("Loss", higher_is_better=False, fraction=False)}
    seeds = {"A": [0.50, 0.52, 0.54], "B": [0.60, 0.625, 0.635], "C": [0.54, 0.50, 0.55]}
    rows = [row(label, {ACCURACY: values, loss: values}) for label, values in seeds.items()]
    table = scores.results(findings(*rows, tasks={"closed_set": replace(task, metrics=metrics)}), "d_1", "closed_set")
    [(_, lines)] = table.blocks
    assert [(line[1].bold, line[1].mark) for line in lines] == [(False, ""), (True, ""), (False, "")]
    assert [(line[2].bold, line[2].mark) for line in lines] == [(True, ""), (False, ""), (False, "†")]
    assert (lines[0][1].text, lines[0][2].text) == ("52.00 ± 4.97", "0.5200 ± 0.0497")
    assert "In percent, except for Loss" in table.caption
    assert "Lower is better for Loss." in table.caption


def test_transductive_rows_are_marked_and_compete_only_with_each_other():
    inductive = [row("A", [0.50, 0.51, 0.52]), row("B", [0.60, 0.62, 0.61])]
    transductive = [
        replace(row(method, values), label=method + TRANSDUCTIVE, line=method + TRANSDUCTIVE, transductive=True)
        for method, values in [("C", [0.70, 0.71, 0.73]), ("D", [0.80, 0.82, 0.81])]
    ]
    found = findings(*inductive, *transductive, baseline="C")
    blocks = scores.results(found, "d_1", "closed_set").blocks
    bold = {name: [label for label, entry in lines if entry.bold] for name, lines in blocks}
    assert bold == {"Inductive": ["B"], "Transductive": ["D (transductive)"]}
    assert set(frames.differences(found).baseline) == {"C (transductive)"}
    assert frames.summary(found).transductive.tolist() == [False, False, True, True]
