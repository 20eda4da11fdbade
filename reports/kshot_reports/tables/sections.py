"""The report's tables, in the order in which every format prints them."""

from kshot_reports.analysis.comparisons import contrasts
from kshot_reports.analysis.profiles import Profiles
from kshot_reports.findings import Findings
from kshot_reports.tables import datasets, published, ranking, scores, variance
from kshot_reports.tables.table import Section


def headlines(findings: Findings) -> list[Section]:
    """What the terminal shows too."""
    every = [Section("Test results", [scores.results(findings, *key) for key in findings.captions])]
    if findings.ranking:
        every.append(Section("Ranking", ranking.tables(findings)))
    return [section for section in every if section.tables]


def sections(findings: Findings, profiles: Profiles) -> list[Section]:
    compared = {key: contrasts(findings, *key) for key in findings.captions}
    spreads = (variance.table(findings, *key, found, profiles) for key, found in compared.items())
    differences = [scores.differences(findings, *key, found) for key, found in compared.items() if found]
    every = headlines(findings)
    if across := datasets.table(findings):
        every.append(Section("Across data sets", [across]))
    if findings.published:
        every.append(published.section(findings.published))
    every += [Section("Differences", differences), Section("Seeds", list(filter(None, spreads)))]
    return [section for section in every if section.tables]
