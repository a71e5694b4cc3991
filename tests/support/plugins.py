"""A project's `plugins/` folder, in this process."""

import importlib
import re
import sys
from pathlib import Path

from capsmodels.models.base import MODELS
from capsmodels.models.parts import PARTS
from pipeline.extensions import QUESTIONS, SOURCES, TASKS, load_plugins
from pipeline.store.code import read_sources

DOCS = Path(__file__).parents[2] / "docs"
REGISTRIES = (MODELS, *PARTS.values(), SOURCES, TASKS, QUESTIONS)


def documented(page: str = "extending.md") -> dict[str, str]:
    """The plugins that a page shows, by name."""
    return dict(re.findall(r"```python\n# plugins/(\w+)\.py\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL))


class Plugins:
    def __init__(self, project: Path) -> None:
        self.project, self.folder = project, project / "plugins"
        self.built_in = [{name: registry.get(name) for name in registry.names()} for registry in REGISTRIES]
        self.folder.mkdir()

    def write(self, **sources: str) -> None:
        """Then all are loaded afresh, as by a new process."""
        for name, source in {"__init__": "", **sources}.items():
            (self.folder / f"{name}.py").write_text(source)
        self.forget()
        load_plugins()

    def forget(self) -> None:
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "plugins" or str(module and vars(module).get("__file__")).startswith(
                str(self.project)
            ):
                del sys.modules[name]
        for registry, classes in zip(REGISTRIES, self.built_in, strict=True):
            registry._classes = dict(classes)
        MODELS.unlisted.clear()
        importlib.invalidate_caches()
        read_sources.cache_clear()
