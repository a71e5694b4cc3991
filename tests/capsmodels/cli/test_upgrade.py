import shutil
from pathlib import Path

import pytest

from capsmodels.cli.template import project_files
from capsmodels.cli.upgrade import upgrade
from capsmodels.errors import UserError
from tests.support.release import unpack_released_project


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_our_files_are_renewed_and_all_of_the_users_stay(tmp_path, line_end):
    stages = unpack_released_project(tmp_path, "0.2") / "dvc.yaml"
    stages.write_bytes(stages.read_bytes().replace(b"\n", line_end))
    before = contents(tmp_path)
    said = upgrade(tmp_path)
    assert "dvc repro" in said and "keep" not in said
    after = contents(tmp_path)
    assert after["dvc.yaml"] == project_files()["dvc.yaml"] and "docs/cluster/slurm.sbatch" in after
    ours = ("dvc.yaml", "outputs/watched", "outputs/installed.txt")
    assert all(after[name] == content for name, content in before.items() if not name.startswith(ours))
    assert not (tmp_path / "outputs/watched").exists()
    assert "The project is up to date." in upgrade(tmp_path) and contents(tmp_path) == after


@pytest.mark.parametrize(("version", "message"), [("0.2", r"dvc\.yaml was edited"), ("0.1", "Make a new one")])
def test_what_cannot_be_renewed_is_left_alone(tmp_path, version, message):
    with (unpack_released_project(tmp_path, version) / "dvc.yaml").open("a") as file:
        file.write("# mine\n")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=message):
        upgrade(tmp_path)
    assert contents(tmp_path) == before


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match="is not a project"):
        upgrade(tmp_path)


def test_an_unedited_file_of_an_earlier_release_is_renewed_and_an_edited_one_stays(tmp_path):
    unpack_released_project(tmp_path, "0.2")
    script, stages = tmp_path / "docs/cluster/slurm.sbatch", tmp_path / "stages/__init__.py"
    script.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).parents[2] / "fixtures/slurm-67557ff.sbatch", script)
    stages.write_bytes(mine := stages.read_bytes() + b"import my_setup\n")
    assert "Kept your stages/__init__.py" in upgrade(tmp_path)
    assert stages.read_bytes() == mine and script.read_bytes() == project_files()["docs/cluster/slurm.sbatch"]
