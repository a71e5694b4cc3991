"""Which stages a change reaches."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from capsmodels.common.installed import read_files
from pipeline import paths
from pipeline.study.planning import planned_backbone_side, write_plan
from tests.support.pictures import picture, save, write_classes
from tests.support.plugins import documented

TRAINING = {"train", "ablate@width"}


class Planner:
    def __init__(self, plugins):
        self.plugins, self.written = plugins, {}
        self.params = {
            "train": {"variants": {"cnn": {"options": {"channels": [4]}}, "capsnet": {}}},
            "ablations": {"width": {"variant": "cnn", "grid": {"options.dense": [[4], [8]]}}},
        }

    def changed(self, **sections):
        """The stages whose manifests differ from last time."""
        self.params |= sections
        YAML().dump(self.params, paths.PARAMS)
        self.plugins.write()
        write_plan()
        before, self.written = self.written, read_files(paths.PLAN, ".")
        return {name.removesuffix(".json") for name in self.written if self.written[name] != before.get(name)}


@pytest.fixture
def planner(plugins):
    return Planner(plugins)


def test_a_setting_reaches_only_the_stages_that_use_it(planner):
    assert planner.changed() == {"prepare", *TRAINING, "evaluate", "report"}
    assert planner.changed(execution={"cpus_per_trial": 2}) == set()
    assert planner.changed(name="other") == planner.changed(evaluate={"margin": 0.02}) == {"evaluate"}
    reordered = dict(reversed(planner.params["train"]["variants"].items()))
    assert planner.changed(train={"variants": reordered}) == {"train", "evaluate"}
    write_classes(Path("data"), {"a download": 1})
    assert planner.changed() == set()


def test_with_nothing_changed_the_study_is_not_even_loaded_unless_a_manifest_is_lost(planner, monkeypatch):
    planner.changed()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pipeline.study.settings", None)
        assert planner.changed() == set()
    (paths.PLAN / "train.json").unlink()
    assert planner.changed() == set() and "train.json" in planner.written


def replace_keeping_size_and_time(file):
    before = file.stat()
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("data", [{"name": "folder", "path": "photos"}, {"name": "csv", "path": "labels.csv"}])
@pytest.mark.parametrize(
    "change",
    [
        lambda files: save(picture(9), files[0].with_name("new.png")),
        lambda files: files[0].rename(files[-1].with_name("relabelled.png")),
        lambda files: replace_keeping_size_and_time(files[0]),
        lambda files: save(picture(9), files[-1]),
    ],
    ids=["added", "relabelled", "replaced", "changed in a linked folder"],
)
def test_any_change_to_the_images_is_seen(planner, data, change):
    files = write_classes(Path("photos"), {"a": 2, "b": 2})
    shutil.move("photos/b", "elsewhere")
    Path("photos/b").symlink_to("../elsewhere")
    Path("labels.csv").write_text("path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in files))
    planner.changed(data=data)
    assert planner.changed() == set()
    change(files)
    assert planner.changed() == {"prepare"}


def test_images_in_the_projects_own_folder_are_told_from_its_outputs(planner):
    for number in range(2):
        save(picture(number), Path(f"{number}.png"))
    Path("labels.csv").write_text("path,label\n0.png,a\n1.png,b\n")
    planner.changed(data={"name": "csv", "path": "labels.csv"})
    for name in ("dvc.lock", "mlflow.db", "mlflow.db.lock", "results/report.html", ".git/index"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    assert planner.changed() == set()
    Path("labels.csv").write_text("path,label\n0.png,b\n1.png,a\n")
    assert planner.changed() == {"prepare"}


def test_a_plugin_and_its_files_reach_only_the_stages_that_use_them(planner, plugins):
    examples, reads = documented() | documented("data.md"), "files = lambda settings: sorted(Path().glob('{}*.txt'))\n"
    examples["noise"] += "from pathlib import Path\n" + reads.format("question")
    examples["dimmed"] += "    " + reads.format("task") + "from pathlib import Path\n"
    plugins.write(**examples)
    save(picture(0), Path("pets/cat.0.jpg"))
    planner.changed(data={"name": "named-files", "path": "pets"}, task={"name": "dimmed"})
    for file, stages in {
        "question.txt": {"evaluate"},
        "task.txt": {*TRAINING, "evaluate"},
        "pets/dog.1.jpg": {"prepare"},
        "plugins/named_files.py": {"prepare"},
        "plugins/noise.py": {"evaluate", "report"},
        "plugins/tiny_caps.py": set(),
    }.items():
        with open(file, "a") as text:  # noqa: PTH123
            text.write("EDITED = 1\n")
        assert planner.changed() == stages, file


def test_new_starting_weights_reach_the_stages_that_train(planner):
    Path("start.safetensors").write_text("one")
    planner.params["train"]["recipe"] = {"init_from": "start.safetensors"}
    planner.changed()
    Path("start.safetensors").write_text("two")
    assert planner.changed() == TRAINING


def test_a_backbone_reaches_prepare_with_the_side_that_it_was_trained_on(planner):
    planner.changed()
    assert planned_backbone_side("") is None
    for options, side in (({}, 224), ({"backbone_size": 96}, 96)):
        backbone = {"backbone": "resnet18", "backbone_weights": "random"} | options
        assert "prepare" in planner.changed(train={"variants": {"cnn": {"options": backbone}}})
        assert planned_backbone_side("") == side
