"""Options as an earlier release stored them, in a model file or a trial."""

from typing import Any

from capsmodels.common.options import option_names
from capsmodels.models.base import MODELS


def as_they_were_meant(name: str, stored: dict[str, Any], is_one_row: bool = False) -> dict[str, Any]:
    """Stored options are complete, so one that is missing is newer than they are.

    Most new options default to the earlier behaviour. This spells out those that do not.
    """
    meant = {**stored}
    if is_one_row and "signal_filters" in option_names(MODELS.get(name).Options):
        meant.setdefault("signal_filters", "square")
    if name == "cnn" and meant.get("residual_layers"):
        meant.setdefault("residual_norm", False)
    if name == "cnn" and meant.get("match") and "match_options" in meant:
        meant["match_options"] = as_they_were_meant(meant["match"], meant["match_options"], is_one_row)
    return meant
