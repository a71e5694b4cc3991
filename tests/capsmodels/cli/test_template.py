import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from dvc.repo import Repo

from capsmodels.cli.template import CODE, EDITABLE, lay_out, project_files
from capsmodels.common.installed import installed_files
from capsmodels.errors import UserError

ROOT = Path(__file__).parents[3]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("around", ["nothing", "a repository", "a repository that ignores it", "no git"])
def test_dvc_accepts_the_project_and_finds_every_dependency(around, tmp_path, monkeypatch):
    project = tmp_path / "my study"
    if "repository" in around:
        subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
        (tmp_path / ".gitignore").write_text("my study\n" if "ignores" in around else "")
    if around == "no git":
        monkeypatch.setenv("PATH", "")
    lay_out(project)
    assert (project / ".git").exists() == (around in ("nothing", "a repository that ignores it"))
    with Repo(str(project)) as repo:
        dependencies = {stage.name: [dep.def_path for dep in stage.deps] for stage in repo.index.stages}
    assert "outputs/plan/train.json" in dependencies["train"]
    assert [path.name for path in project.glob("pipeline/*")] == ["__init__.py"]
    for paths in dependencies.values():
        assert len(set(paths)) == len(paths)
        assert [
            path for path in paths if not (project / path).exists() and not path.startswith(("outputs", "results"))
        ] == []


def test_nothing_in_a_project_or_in_a_message_points_at_a_page_that_it_lacks(tmp_path):
    lay_out(tmp_path)
    files = project_files() | installed_files()
    named = {path for content in files.values() for path in re.findall(rb"docs/[\w/-]+\.\w+", content)}
    assert named and [path for path in named if not (tmp_path / path.decode()).exists()] == []
    assert not list(tmp_path.glob("docs/*.md"))


def test_no_file_is_overwritten(tmp_path):
    (tmp_path / ".gitignore").write_text("/data/\n")
    (tmp_path / "params.yaml").write_text("mine")
    (tmp_path / ".dvcignore").symlink_to("elsewhere")
    before = contents(tmp_path)
    notes = "\n".join(lay_out(tmp_path))
    after = contents(tmp_path)
    assert before.items() < after.items() and not (tmp_path / "elsewhere").exists()
    assert "Kept your params.yaml" in notes and "    /outputs/" in notes and "    /data/" not in notes
    assert lay_out(tmp_path)[0].startswith("Wrote 0 files") and contents(tmp_path) == after


def test_another_projects_code_is_not_mixed_with_ours(tmp_path):
    (tmp_path / "dvc.yaml").write_text("stages: {}")
    with pytest.raises(UserError, match=r"its own dvc\.yaml"):
        lay_out(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["dvc.yaml"]


def test_the_wheel_carries_what_init_lays_out():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert wheel["force-include"] == {name: f"capsmodels/template/{name}" for name in CODE + EDITABLE}
