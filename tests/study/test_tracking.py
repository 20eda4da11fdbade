"""Real MLflow, on SQLite and through its server."""

import json
import shutil
import signal
import socket
import subprocess
import urllib.request
from collections import Counter
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient, artifacts

from kshot.tracking import sqlite_uri
from tests import helpers

LABEL = "it's acc@1 <b>"
METRIC = "closed_set/3way-1shot/accuracy"


def client_of(out):
    return MlflowClient(sqlite_uri(out / "mlflow.db"))


def runs_in(out, query=""):
    client = client_of(out)
    return client.search_runs([client.get_experiment_by_name("tiny").experiment_id], query)


def searched(photos):
    search = {"trials": 2, "maximize": METRIC, "space": {"train.lr": [0.001, 1e30]}}
    return helpers.tiny_study(photos) | {"methods": {LABEL: {}}, "search": search}


@pytest.fixture(scope="module")
def tracked(shared_photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("tracked") / "a 100% é? folder"
    return out, helpers.run(searched(shared_photos), out)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_runs_nest_as_study_setting_seed(tracked):
    runs = {run.info.run_id: run for run in runs_in(tracked[0])}

    def lineage(run):
        parent = run.data.tags.get("mlflow.parentRunId")
        return (*(lineage(runs[parent]) if parent else ()), run.data.tags["kshot.level"])

    assert Counter(map(lineage, runs.values())) == {
        ("study",): 1,
        ("study", "setting"): 3,
        ("study", "setting", "seed"): 6,
    }
    assert Counter(run.info.status for run in runs.values()) == {"FINISHED": 7, "FAILED": 3}


def test_means_intervals_parameters_and_curves_are_the_records(tracked):
    out, results = tracked
    [setting] = runs_in(out, "tags.kshot.role = 'final' and tags.kshot.level = 'setting'")
    line = results.summary.iloc[0]
    assert setting.data.metrics[f"test/{METRIC}/mean"] == line["mean"]
    assert setting.data.metrics[f"test/{METRIC}/ci95"] == line["ci95"]
    assert (setting.data.params["method"], setting.data.params["train.lr"]) == (LABEL, "0.001")
    [seed] = runs_in(out, "params.seed = '1'")
    stored = helpers.stored_results(out)[seed.data.tags["kshot.result"]]
    assert seed.data.metrics[f"test/{METRIC}"] == stored["metrics"][METRIC]
    for name, curve in stored["curves"].items():
        history = client_of(out).get_metric_history(seed.info.run_id, f"curve/{name}")
        assert sorted([point.step, point.value] for point in history) == curve != []


def report_artifact(out):
    [study] = runs_in(out, "tags.kshot.level = 'study'")
    return Path(artifacts.download_artifacts(f"{study.info.artifact_uri}/report/summary.csv"))


def test_the_report_is_an_artifact(tracked):
    assert report_artifact(tracked[0]).read_bytes() == (tracked[0] / "report/summary.csv").read_bytes()


def test_a_copied_study_grows_without_repeating_runs_or_touching_the_original(tracked, shared_photos, tmp_path):
    out = shutil.copytree(tracked[0], tmp_path / "copy")
    helpers.run(searched(shared_photos) | {"seeds": 3}, out)
    current = runs_in(out, "tags.kshot.superseded = 'false'")
    assert Counter(run.data.tags["kshot.level"] for run in current) == {"study": 1, "setting": 3, "seed": 7}
    assert len(runs_in(out)) == len(current) + 1  # the mean of two seeds
    assert report_artifact(out).read_bytes() == (out / "report/summary.csv").read_bytes()
    assert report_artifact(tracked[0]).read_bytes() == (tracked[0] / "report/summary.csv").read_bytes()


def test_runs_that_a_killed_or_impatient_writer_left_running_are_ended(tracked, shared_photos, tmp_path):
    out = shutil.copytree(tracked[0], tmp_path / "copy")
    client, runs = client_of(out), runs_in(out)
    for key in (runs[0].data.tags["kshot.key"], "of an earlier version of the study"):
        client.create_run(
            runs[0].info.experiment_id, tags={"kshot.study": runs[0].data.tags["kshot.study"], "kshot.key": key}
        )
    helpers.run(searched(shared_photos), out)
    others = [run for run in runs_in(out) if run.info.run_id not in {run.info.run_id for run in runs}]
    assert (len(runs_in(out)), [run.info.status for run in others]) == (len(runs) + 1, ["KILLED"])


def test_a_truncated_database_is_set_aside_and_rebuilt(tracked, shared_photos, tmp_path):
    out = shutil.copytree(tracked[0], tmp_path / "copy")
    (out / "mlflow.db").write_bytes(damaged := (out / "mlflow.db").read_bytes()[:100_000])
    helpers.run(searched(shared_photos), out)
    assert (len(runs_in(out)), (out / "mlflow-damaged.db").read_bytes()) == (len(runs_in(tracked[0])), damaged)


def test_a_dead_server_costs_nothing_and_another_store_is_caught_up(study, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    assert helpers.run(study, tmp_path / "out").complete
    assert "MLflow is behind" in caplog.text
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(tmp_path / "mlflow.db"))
    helpers.run(study, tmp_path / "out")
    assert len(runs_in(tmp_path)) == 1 + 1 + 2
    assert not (tmp_path / "out/mlflow.db").exists()


@pytest.fixture
def ui(tracked, tmp_path):
    """On a folder that has lost its database, which the command rebuilds."""
    out, port = shutil.copytree(tracked[0], tmp_path / "copy", ignore=shutil.ignore_patterns("mlflow*")), free_port()
    with psutil.Popen([*helpers.KSHOT, "ui", out, "--port", str(port)], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(f"http://127.0.0.1:{port}" in line for line in process.stderr)
            children = process.children(recursive=True)
            yield process, f"http://127.0.0.1:{port}"
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()
    assert process.returncode == 0
    assert not psutil.wait_procs(children, timeout=10)[1]


def test_the_ui_serves_the_study_on_loopback(ui):
    process, url = ui
    sockets = [s for child in process.children(recursive=True) for s in child.net_connections() if s.status == "LISTEN"]
    assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/api/2.0/mlflow/experiments/get-by-name?experiment_name=tiny") as response:
        assert json.load(response)["experiment"]["name"] == "tiny"


def test_a_browser_finds_the_study_in_the_ui(browser, ui):
    page = browser.new_page()
    page.goto(f"{ui[1]}/#/experiments/1/runs")
    page.get_by_role("grid").get_by_text("tiny").first.wait_for(timeout=60_000)
