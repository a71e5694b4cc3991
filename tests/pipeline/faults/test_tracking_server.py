import itertools
import shutil
import signal
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mlflow import MlflowClient
from playwright.sync_api import sync_playwright

from tests.support.project import answers, free_port, wait_until
from tests.support.puppets import TRAIN, assert_one_whole_run_a_trial, hold_in_epoch, outcome, wait_until_held

pytestmark = pytest.mark.slow

PASSWORD = "open-" + "sesame"


def start_server(project, port):
    folder = project.root.parent
    server = project.start(
        *("mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"),
        *(f"--backend-store-uri=sqlite:///{folder}/team.db", f"--artifacts-destination={folder}/team"),
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_MODEL_CATALOG_URI="",
    )
    server.wait_for(lambda: answers(port), "the server answers")
    return server


def test_training_goes_on_while_the_server_is_down_and_the_runs_are_filled_in(project, expected):
    port = free_port()
    server, client = start_server(project, port), MlflowClient(f"http://127.0.0.1:{port}")
    uri = {"MLFLOW_TRACKING_URI": f"http://me:{PASSWORD}@127.0.0.1:{port}"}

    def has_first_epochs():
        experiment = client.get_experiment_by_name("capsmodels")
        return experiment and len(client.search_runs([experiment.experiment_id], "metrics.epoch = 1")) == 2

    hold_in_epoch(project, 2)
    command = project.start(*TRAIN, **uri)
    wait_until_held(project, command, 2)
    command.wait_for(has_first_epochs, "the server has the first epoch")
    server.signal_group(signal.SIGKILL)
    wait_until(lambda: not answers(port), "the server is gone")
    hold_in_epoch(project, None)
    assert "cannot be written: no connection. Nothing is lost" in command.finish()
    assert outcome(project) == expected

    start_server(project, port)
    project.run("capsmodels", "trials", "sync", **uri)
    assert_one_whole_run_a_trial(project, client)
    assert len(client.search_logged_models([client.get_experiment_by_name("capsmodels").experiment_id])) == 1
    assert not (project.root / "mlflow.db").exists()
    files = [path for path in project.root.parent.rglob("*") if path.is_file()]
    assert [path for path in files if PASSWORD.encode() in path.read_bytes()] == []


def test_a_server_that_answers_429_is_waited_for(project):
    """A proxy in front of it turns away every fifth request, uploads too."""
    start_server(project, port := free_port())
    count = itertools.count()

    class Busy(BaseHTTPRequestHandler):
        def forward(self):
            is_an_empty_file = self.headers["Transfer-Encoding"] == "chunked"
            length = len(b"0\r\n\r\n") if is_an_empty_file else int(self.headers["Content-Length"] or 0)
            status, body = 429, self.rfile.read(length)
            if next(count) % 5:
                with closing(HTTPConnection("127.0.0.1", port)) as server:
                    server.request(self.command, self.path, body, dict(self.headers))
                    answer = server.getresponse()
                    status, body = answer.status, answer.read()
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body * (status != 429))

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Busy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        output = project.run(*TRAIN, MLFLOW_TRACKING_URI=f"http://127.0.0.1:{proxy.server_port}")
        proxy.shutdown()
    assert "cannot be written" not in output and next(count) > 50
    assert_one_whole_run_a_trial(project, MlflowClient(f"http://127.0.0.1:{port}"))


def test_the_ui_serves_the_projects_runs(project, undisturbed):
    (project.root / "mlflow.db").write_bytes((undisturbed.root / "mlflow.db").read_bytes())
    port = free_port()
    ui = project.start("capsmodels", "ui", f"--port={port}")
    ui.wait_for(lambda: "Open" in ui.output and answers(port), "the UI answers")
    assert_one_whole_run_a_trial(undisturbed, MlflowClient(f"http://127.0.0.1:{port}"))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), timeout=120_000).new_page()
        page.set_default_timeout(120_000)
        page.goto(f"http://127.0.0.1:{port}")
        page.get_by_role("link", name="capsmodels").first.click()
        page.wait_for_url("**/experiments/*/*")
        assert "/runs" in page.url, "from the home page, a new browser gets the runs and not the GenAI pages"
    assert "is taken" in project.run("capsmodels", "ui", f"--port={port}", succeeds=False)
    ui.process.terminate()
    assert f"Open http://127.0.0.1:{port}/" in ui.finish()
    assert project.processes() == []
