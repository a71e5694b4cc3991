"""Whatever was edited, checked out, cached or deleted before, `dvc repro` leaves what a new project would hold.

`STALENESS_SEED=7 STALENESS_RUNS=20 pytest -m slow tests/stages/test_staleness.py` takes another and longer walk.
"""

import csv
import io
import os
import random
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from tests.support.pictures import picture, save
from tests.support.plugins import documented
from tests.support.project import REPOSITORY, make_project
from tests.support.puppets import all_runs, client_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("staleness")]

SEED, RUNS = int(os.environ.get("STALENESS_SEED", 0)), int(os.environ.get("STALENESS_RUNS", 3))
UNASKED = ("adversarial", "affine", "corruption", "cost", "equivariance", "reconstruction", "redundancy", "routing")
TASK = documented()["dimmed"].replace(
    'self.settings.options["darkest"]', "Settings.darkest * read(self.settings.options)"
)
TASK = "from plugins.helper import Settings, read\n" + TASK.replace("darkest: float = 0.2", "file: str = ''")
HELPER = """
class Settings:
    darkest: float = {darkest}

def read(options):
    return float(open(options["file"]).read())
"""
QUESTION = """
from pipeline.evaluation.question import Answer, QuestionSettings as Settings

def files(settings):
    return ["question.txt"]

def measure(subject, settings):
    return Answer({"read": float(open("question.txt").read())})
"""
OUR_CODE = {
    "our_model": ("capsmodels/models/cnn.py", "nn.ReLU()", "nn.Tanh()"),
    "our_trainer": ("capsmodels/training/trainer.py", "([self.seed, epoch])", "([self.seed, epoch + 1])"),
    "our_question": ("pipeline/evaluation/questions/accuracy.py", "float(correct.mean())", "float(correct.mean()) / 2"),
}


@dataclass(frozen=True)
class Inputs:
    variants: tuple[str, ...] = ("cnn", "other")
    ablated: bool = False
    folder: str = "first"
    relabelled: bool = False
    darkest: float = 0.5
    task_file: float = 1.0
    question_file: float = 1.0
    our_model: bool = False  # Whether that file of ours is edited.
    our_trainer: bool = False
    our_question: bool = False

    def write(self, project):
        """Only what differs is touched, as by a person."""
        models = {"cnn": {"channels": [4], "dense": [8]}, "other": {"channels": [2], "dense": [4]}}
        variants = {name: {"model": "cnn", "options": models[name]} for name in self.variants}
        ablation = {"variant": "cnn", "seeds": [0], "grid": {"options.dropout": [0, 0.5]}}
        project.write_params(
            {
                "name": "study",
                "data": {"name": "folder", "path": f"data/{self.folder}"},
                "task": {"name": "dimmed", "options": {"file": str(project.root.parent / "task.txt")}},
                "train": {"seeds": 0, "recipe": {"epochs": 1, "precision": "float32"}, "variants": variants},
                "ablations": {"dropout": ablation} if self.ablated else {},
                "evaluate": {name: {"enabled": False} for name in UNASKED},
            }
        )
        texts = {"plugins/dimmed.py": TASK, "plugins/helper.py": HELPER.format(darkest=self.darkest)}
        texts |= {"plugins/reading.py": QUESTION, "../task.txt": self.task_file, "question.txt": self.question_file}
        for edit, (name, old, new) in OUR_CODE.items():
            ours = (REPOSITORY / name).read_text()
            assert old in ours
            texts[name] = ours.replace(old, new) if getattr(self, edit) else ours
        for name, text in texts.items():
            if not (path := project.root / name).exists() or path.read_text() != str(text):
                path.write_text(str(text))
        for start, folder in ((0, "first"), (100, "second")):
            for number in range(24):
                label = (number + (self.relabelled and folder == "first" and number < 4)) % 2
                path, wrong = (project.root / f"data/{folder}/{'ab'[each]}/{number}.png" for each in (label, 1 - label))
                wrong.unlink(missing_ok=True)
                if not path.exists():
                    save(picture(start + number, (16, 16)), path)


EDITS = {
    "variants": [("cnn",), ("cnn", "other"), ("other", "cnn")],
    "ablated": [False, True],
    "folder": ["first", "second"],
    "relabelled": [False, True],
    "darkest": [0.5, 0.1],
    "task_file": [1.0, 0.2],
    "question_file": [1.0, 2.0],
    **{edit: [False, True] for edit in OUR_CODE},
}
DELETABLE = ["outputs", "results", ".trials", "outputs/plan", "outputs/train", "results/predictions", "dvc.lock"]
TIMINGS = re.compile("second|run id", re.IGNORECASE)
COMMITS = re.compile(rb"\b[0-9a-f]{40}(, [0-9a-f]{40})*\b")


def results_of(project):
    """Every file, less the history, and less the run ids, commits, dates and timings in the others."""
    found = {}
    for path in (project.root / "results").rglob("*"):
        name = str(path.relative_to(project.root / "results"))
        if path.is_file() and not name.startswith("studies/"):
            found[name] = content = COMMITS.sub(b"commits", path.read_bytes())
            if path.suffix == ".csv":
                columns = zip(*csv.reader(io.StringIO(content.decode())), strict=True)
                found[name] = [column for column in columns if not TIMINGS.search(column[0])]
            elif path.suffix in (".tex", ".html"):  # They show the numbers of the CSV files, timings among them.
                found[name] = re.sub(rb"[0-9a-f]{32}|[0-9][0-9,.]*", b"0", content)
    return found


class Walk:
    def __init__(self, folder):
        self.folder, self.project = folder, make_project(folder / "walked")
        self.references, self.visited = {}, []

    def run(self, inputs):
        if self.visited and inputs not in self.references:
            fresh = make_project(self.folder / "new")
            inputs.write(fresh)
            fresh.commit()
            fresh.run("dvc", "repro")
            self.references[inputs] = results_of(fresh)
            shutil.rmtree(fresh.root)
        inputs.write(self.project)
        self.project.commit()  # The report says which trials ran uncommitted code, and that is history.
        self.project.run("dvc", "repro")
        found = results_of(self.project)
        expected = self.references.setdefault(inputs, found)  # At its first run, this project is a new one.
        assert [name for name in found | expected if found.get(name) != expected.get(name)] == [], inputs
        self.project.commit()
        self.visited.append((inputs, self.project.run("git", "rev-parse", "HEAD").strip()))


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    walk = Walk(tmp_path_factory.mktemp("staleness"))
    yield walk
    walk.project.close()


def test_going_back_to_an_earlier_study_and_folder_and_then_relabelling(walk):
    first = Inputs(variants=("cnn",))
    for inputs in (first, Inputs(folder="second"), first, replace(first, relabelled=True)):
        walk.run(inputs)
    assert not list(walk.project.root.glob("results/studies/study/predictions/other*"))


def test_relabelling_is_seen_after_a_visit_to_a_copy_of_the_folder(tmp_path):
    """With equal content in both, DVC's run cache answers the return to the first."""
    project = make_project(tmp_path / "project")
    Inputs().write(project)
    shutil.copytree(project.root / "data/first", project.root / "data/copy")
    for folder in ("first", "copy", "first"):
        project.write_params(project.params | {"data": {"name": "folder", "path": f"data/{folder}"}})
        project.run("dvc", "repro", "prepare")
    (project.root / "data/first/a/0.png").rename(project.root / "data/first/b/0.png")
    project.run("dvc", "repro", "prepare")
    assert "b/0.png,b," in (project.root / "outputs/prepared/files.csv").read_text()


def test_a_seeded_walk_through_edits_checkouts_and_deletions(walk):
    dice, edits, inputs = random.Random(SEED), [], Inputs()
    if not walk.visited:
        walk.run(inputs)
    for step in range(RUNS):
        inputs = walk.visited[-1][0]
        if step % 3 == 1:
            inputs, commit = dice.choice(walk.visited[:-1])
            walk.project.run("git", "checkout", commit, "--", ".")
            walk.project.run("dvc", "checkout", "--force")
        else:
            for _ in range(5):  # Every kind of edit comes before any comes again.
                edits = edits or dice.sample(list(EDITS), len(EDITS))
                name = edits.pop()
                inputs = replace(inputs, **{name: dice.choice([v for v in EDITS[name] if v != getattr(inputs, name)])})
        if step % 3:
            path = walk.project.root / dice.choice(DELETABLE)
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        walk.run(inputs)


def trained(output):
    return re.findall(r"(?m)^(.*): epoch 1/1", output)


def test_only_what_is_new_is_trained_for_a_named_stage_an_experiment_and_without_the_store(walk):
    project, inputs = walk.project, replace(walk.visited[-1][0] if walk.visited else Inputs(), ablated=True)
    inputs.write(project)
    params = project.params
    params["train"]["variants"]["third"] = {"model": "cnn", "options": {"channels": [3]}}
    params["ablations"]["dropout"]["grid"]["options.dropout"] = [0, 0.1]
    project.write_params(params)
    assert set(trained(project.run("dvc", "repro", "ablate@dropout"))) - {"cnn dropout=0 seed=0"} == {
        "cnn dropout=0.1 seed=0"
    }
    assert "third seed=0" in trained(project.run("dvc", "repro"))

    project.commit()
    shutil.rmtree(project.store.root)
    output = project.run("dvc", "exp", "run", "--temp", "--set-param", "ablations.dropout.seeds=[0,1]")
    assert sorted(trained(output)) == ["cnn dropout=0 seed=1", "cnn dropout=0.1 seed=1"]
    assert sorted(set(re.findall(r"(?m)^(.*): measured", output))) == sorted(trained(output))
    (run,) = [run for run in all_runs(client_of(project)) if run.info.run_name == "cnn dropout=0.1 seed=1"]
    assert run.data.tags["trial_key"] in project.store and "test_accuracy" in run.data.metrics
    assert run.info.artifact_uri.startswith(project.root.as_uri())
    (kept,) = re.findall(r"Kept as (.*)\. `", output)
    assert Path(kept).parent == project.root / "results/studies" and Path(kept, "report.html").exists()
