"""Data sources, tasks and questions: what each must supply, their registries, and the loader of `plugins/`.

Models and routings have the same kind of registry, in the library. Nothing here imports torch.
"""

import importlib
import pkgutil
import sys
import traceback
from collections.abc import Callable, Collection
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

from capsmodels.common.registry import Registry
from capsmodels.common.settings import StrictSettings
from capsmodels.errors import UserError
from pipeline import paths

if TYPE_CHECKING:
    from pipeline.data.settings import DataSettings
    from pipeline.data.source import Source
    from pipeline.evaluation.question import Answer
    from pipeline.evaluation.results import EvaluatedStudy
    from pipeline.evaluation.subject import Subject
    from pipeline.report.content import Section
    from pipeline.tasks import Source as TaskSource


class DataSource:
    """Reads a data set. Its name is the `data.name`."""

    @classmethod
    def load(cls, settings: "DataSettings") -> "Source":
        raise NotImplementedError

    @classmethod
    def files(cls, settings: "DataSettings") -> list[Path]:
        """The files and folders that `load` reads. `prepare` runs again when one of them changes."""
        source = cls.load(settings)
        folders = {Path(image).parent for image in source.images} if source.has_files else set()
        return sorted(path for path in {source.folder, source.table, *folders} if path) or [settings.location]


class Question:
    """Measures one thing about a trained model. Its name is its key under `evaluate`."""

    Settings: ClassVar[type[StrictSettings]]
    measure: ClassVar[Callable[["Subject", Any], "Answer"]]
    build: ClassVar[Callable[["EvaluatedStudy"], list["Section"]] | None] = None  # its own part of the report
    ABOUT_OPTIONS: ClassVar[Collection[str] | None] = ()  # It is put to the ablations of these options; None: of all.
    FOR_PICTURES: ClassVar[bool] = False  # It is then not asked of signals and other arrays.
    TIMED: ClassVar[bool] = False  # It then runs last, on the driver, with nothing beside it.
    # Raise a question's own when its answers change, and this one when what all questions are given changes.
    version: ClassVar[int] = 1

    @staticmethod
    def files(settings: Any) -> list[Path]:
        """The files that it reads, besides any that a setting names. Their content joins its key."""
        return []


def load_plugins() -> None:
    """`plugins` is found as a package, so that a worker finds its copy wherever Ray has unpacked it."""
    package = find_spec(paths.PLUGINS.name)
    for file in pkgutil.iter_modules((package and package.submodule_search_locations) or []):
        try:
            _register_file(importlib.import_module(f"{paths.PLUGINS.name}.{file.name}"))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename.endswith(f"{file.name}.py")]
            where = f"{paths.PLUGINS / file.name}.py" + (f", line {lines[-1]}" if lines else "")
            cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
            raise UserError(f"{where}: {cause}. Correct the file or move it away.") from None


@cache
def _register_file(module: ModuleType) -> None:
    """Register what a file defines, under the file's name. Built-in files and plugins have the same forms."""
    name, defined = module.__name__.rpartition(".")[2], vars(module)
    if "load" in defined:
        # A plugin wins, so that a source added here later never takes the place of the user's.
        SOURCES.register(name.replace("_", "-"), replace=True)(_as_subclass(DataSource, module))
    if defined.keys() >= {"Settings", "measure"} and not name.startswith("_"):
        QUESTIONS.register(name)(_as_subclass(Question, module))
    if "torch" in sys.modules and module.__name__.startswith(paths.PLUGINS.name):  # Or it defines no network.
        from capsmodels.models.baselines import offer_plain_module

        offer_plain_module(name, module)
    if tasks := sys.modules.get("pipeline.tasks"):  # If it has not been imported, no file has defined a task.
        own = [each for each in defined.values() if isinstance(each, type) and each.__module__ == module.__name__]
        for task in [each for each in own if issubclass(each, tasks.Source)][-1:]:
            TASKS.register(name)(task)


def _as_subclass(base: type, module: ModuleType) -> type:
    """The file's functions and constants, in place of those that `base` declares."""
    declared = {*vars(base), *base.__annotations__}
    given = {name: value for name, value in vars(module).items() if name in declared}
    return type(base.__name__, (base,), given | {"__module__": module.__name__})


SOURCES: Registry[DataSource] = Registry("data set", "pipeline.sources", _register_file)
QUESTIONS: Registry[Question] = Registry("question", "pipeline.evaluation.questions", _register_file)
TASKS: "Registry[TaskSource]" = Registry("task", "pipeline.tasks")
