"""What each stage's work depends on, as one small file a stage. DVC runs a stage again when its file changes."""

from itertools import chain
from typing import Any

from capsmodels.models.backbone import backbone_side
from pipeline.extensions import SOURCES, TASKS
from pipeline.store.code import code_of, file_checksum, installed_digest
from pipeline.study.measurements import question_inputs
from pipeline.study.plan import Plan, plan_study, task_files, trial_code
from pipeline.study.settings import Study
from pipeline.training.starting_weights import local_files


def manifests_of(study: Study) -> dict[str, dict[str, Any]]:
    """Of one data set, by stage. Settings are listed in their order, since it decides that of the results."""
    questions, task = question_inputs(study), study.task.model_dump(mode="json")
    settings, plans = study.model_dump(mode="json", exclude={"execution"}), plan_study(study)
    sides = (backbone_side(trial.options) for plan in plans.values() for trial in plan.settings)
    manifests = {
        "prepare": {
            "settings": settings["data"],
            "code": code_of(SOURCES, study.data.name),
            "backbone_side": max(filter(None, sides), default=None),
        },
        **{stage: _of_training(plan) for stage, plan in plans.items()},
        "evaluate": {
            "settings": settings,
            "code": code_of(TASKS, study.task.name) | _joined(questions, "code"),
            "files": task_files(task) | _joined(questions, "files"),
        },
        "report": {"code": _joined(questions, "code")},
    }
    return {stage: {"capsmodels": installed_digest(), **manifest} for stage, manifest in manifests.items()}


def _of_training(plan: Plan) -> dict[str, Any]:
    settings, code, files = [], dict[str, str](), dict[str, str]()
    for trial in chain(plan.settings, *plan.by_fold.values()):
        settings.append([trial.name, trial.inputs, trial.overrides])
        code |= trial_code(trial)
        weights = local_files(trial.model, trial.options, trial.recipe["init_from"])
        files |= task_files(trial.task) | {f"{trial.name}: {key}": file_checksum(path) for key, path in weights.items()}
    return {"settings": settings, "seeds": plan.seeds, "added": plan.added, "code": code, "files": files}


def _joined(questions: dict[str, dict[str, dict[str, str]]], part: str) -> dict[str, str]:
    return {name: value for inputs in questions.values() for name, value in inputs[part].items()}
