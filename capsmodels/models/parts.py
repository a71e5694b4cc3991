"""The options of a capsule model that name a registered class, whose own options then become the model's."""

from typing import Any

from capsmodels.common.options import read_options
from capsmodels.common.registry import Registry
from capsmodels.pruning.base import PRUNING_RULES
from capsmodels.routing.base import ROUTINGS
from capsmodels.squash.base import SQUASHES

PARTS: dict[str, Registry[Any]] = {"routing": ROUTINGS, "squash": SQUASHES, "prune_rule": PRUNING_RULES}


def chosen_parts(options: dict[str, Any]) -> list[tuple[Registry[Any], str]]:
    return [(registry, options[key]) for key, registry in PARTS.items() if options.get(key) is not None]


def build_part(key: str, options: dict[str, Any]) -> Any:
    part = PARTS[key].get(options[key])
    return part(read_options(part.Options, options))
