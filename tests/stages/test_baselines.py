"""A timm network and a plain module, from one line each to a model that loads outside the project."""

import pytest

from tests.support.plugins import documented
from tests.support.project import make_project
from tests.support.puppets import all_runs, client_of, puppet_params

pytestmark = pytest.mark.slow

SCORE = """
import sys, mlflow, numpy
print(mlflow.pyfunc.load_model(sys.argv[1]).predict(numpy.zeros((2, 1, 28, 28), "float32")).shape)
"""


def test_both_are_trained_reported_logged_and_served(tmp_path):
    params = puppet_params(seeds=1, evaluate={"only": ["accuracy"]})
    params["train"] |= {"recipe": {"epochs": 1}, "variants": {"resnet18": {}, "my_net": {}}}
    project = make_project(tmp_path / "project", params)
    (project.root / "plugins/my_net.py").write_text(documented()["my_net"])
    try:
        project.run("dvc", "repro")
        client = client_of(project)
        uris = {
            run.data.tags["variant"]: run.data.tags["model_uri"]
            for run in all_runs(client)
            if "model_uri" in run.data.tags
        }
        places = {name: client.get_logged_model(uri.rpartition("/")[2]).artifact_location for name, uri in uris.items()}
        assert "timm==" in project.run("cat", f"{places['resnet18'].removeprefix('file://')}/requirements.txt")
        assert "(2, 10)" in project.run("env", "-C", str(tmp_path), "python", "-c", SCORE, places["my_net"])
        summary = project.run(
            "capsmodels", "summary", "results/models/my_net.safetensors", "--plugin", "plugins/my_net.py"
        )
        assert "MyNet" in summary
    finally:
        project.close()
