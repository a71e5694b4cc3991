"""A small study's results reach the user: in MLflow, on a busy machine, and through DVC's links and remotes."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import capsmodels
from tests.support.evaluating import ONLY_ACCURACY
from tests.support.project import answers, free_port, make_project
from tests.support.puppets import all_runs, client_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kept results")]

STUDY = {
    "name": "small",
    "data": {"name": "mnist-5k", "limit": {"train": 100, "val": 20, "test": 20}},
    "task": {},
    "train": {
        "seeds": 0,
        "recipe": {"epochs": 1, "class_weights": {"7": 2}},
        "variants": {"cnn": {"options": {"channels": [4]}}},
    },
    "ablations": {},
    "evaluate": ONLY_ACCURACY | {"cost": {"seconds": 0}},
}
BUSY = """
import os
from pipeline.evaluation import timing

def never_agree(*_):
    raise timing.Disturbed("the repeats never agreed")

if "BUSY" in os.environ:
    timing._fastest = never_agree
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its first run could take no timing."""
    project = make_project(tmp_path_factory.mktemp("kept") / "project", STUDY)
    (project.root / "plugins/busy.py").write_text(BUSY)
    project.run("dvc", "config", "cache.type", "symlink")
    try:
        assert "were disturbed" in project.run("dvc", "repro", BUSY="1")
        yield project
    finally:
        project.close()


def test_a_disturbed_timing_is_left_out_and_is_tried_again(project):
    assert "were disturbed" in (project.root / "results/report.html").read_text()
    project.run("dvc", "repro", "--force", "--downstream", "evaluate")
    assert "were disturbed" not in (project.root / "results/report.html").read_text()


def test_in_mlflow_a_run_leads_to_its_report_whose_links_work(project):
    port, run = free_port(), next(run.info for run in all_runs(client_of(project)) if "trial_key" in run.data.tags)
    ui = project.start("capsmodels", "ui", f"--port={port}")
    try:
        ui.wait_for(lambda: "Open" in ui.output and answers(port), "the UI answers")
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium"), timeout=120_000).new_page()
            page.set_default_timeout(120_000)
            page.goto(f"http://127.0.0.1:{port}/#/experiments/{run.experiment_id}/runs/{run.run_id}")
            with page.context.expect_page() as new_tab:
                page.get_by_role("link", name="Report of the study").click()
            report = new_tab.value.frame_locator("iframe")
            expect(heading := report.locator("#provenance h2")).to_be_attached(timeout=120_000)
            expect(heading).not_to_be_in_viewport()
            report.get_by_role("link", name="Provenance", exact=True).click()
            expect(heading).to_be_in_viewport(timeout=120_000)
    finally:
        ui.process.terminate()
        ui.finish()


def test_a_study_that_was_pulled_is_kept_and_outlives_the_cache(project, tmp_path):
    project.run("dvc", "remote", "add", "--default", "shared", str(tmp_path))
    project.run("dvc", "push")
    for name in ("results", "outputs", ".trials", ".dvc/cache"):
        shutil.rmtree(project.root / name)
    project.run("dvc", "pull")
    assert (project.root / "results/models/cnn.safetensors").is_symlink()
    assert "Kept as results/studies/small" in project.run("dvc", "repro")
    shutil.rmtree(project.root / ".dvc/cache")
    assert capsmodels.load_model(project.root / "results/studies/small/models/cnn.safetensors").name == "cnn"
