"""The page on which the MLflow UI opens."""

import json

from mlflow import MlflowClient

from pipeline.store.code import digest

# Without this, MLflow opens on its tools for language models.
EXPERIMENTS = "experiments?workflowType=machine_learning"


def route_to_curves(database: str, experiment: str, study: str) -> str:
    """The route to a view of the study's curves, saved as the UI's Share button would save it."""
    client, of_study = MlflowClient(database), f"tags.study = '{study}'"
    found = client.get_experiment_by_name(experiment)
    if found is None or found.lifecycle_stage != "active":
        return EXPERIMENTS
    is_named = client.search_runs([found.experiment_id], of_study, max_results=1)  # Version 0.1 named no study.
    view = {
        "searchFilter": (f"{of_study} and " if is_named else "") + "metrics.epoch > 0",
        "orderByKey": "tags.`mlflow.runName`",  # In order of time, the trials would be folded under their stages.
        "orderByAsc": True,
        "chartsSearchFilter": "^(val|train)_(accuracy|loss)$",
        "runsHiddenMode": "SHOW_ALL",
    }
    client.set_experiment_tag(found.experiment_id, f"mlflow.sharedViewState.{digest(view)}", json.dumps(view))
    query = f"workflowType=machine_learning&compareRunsMode=CHART&viewStateShareKey={digest(view)}"
    return f"experiments/{found.experiment_id}/runs?{query}"
