"""Named classes: the package's own, found by importing every file of a folder, and those that users register."""

import importlib
import pkgutil
from collections.abc import Callable
from types import ModuleType
from typing import Generic, Protocol, TypeVar

from capsmodels.errors import OptionError, UserError, suggest

T = TypeVar("T")
Registered = TypeVar("Registered", bound=type)


class Decorator(Protocol):
    def __call__(self, cls: Registered) -> Registered: ...


class Registry(Generic[T]):
    def __init__(self, kind: str, package: str, on_import: Callable[[ModuleType], None] = lambda module: None) -> None:
        """`package` holds the built-in ones. Its files register them as they are imported, or `on_import` does."""
        self.kind, self._package, self._on_import = kind, package, on_import
        self._classes: dict[str, type[T]] = {}
        self._discovered = False

    def register(self, name: str, replace: bool = False) -> Decorator:
        """A class decorator that makes the class available under `name`."""

        def add(cls: Registered) -> Registered:
            if not cls.__module__.startswith(self._package):
                self._discover()
            holder = self._classes.get(name, cls)
            # The same class may come again, from a notebook cell or a file loaded twice.
            if not replace and (holder.__module__, holder.__qualname__) != (cls.__module__, cls.__qualname__):
                raise UserError(f"The {self.kind} name {name!r} is taken by {holder.__module__}. Choose another.")
            self._classes[name] = cls
            return cls

        return add

    def names(self) -> list[str]:
        """The registered names, sorted."""
        self._discover()
        return sorted(self._classes)

    def get(self, name: str) -> type[T]:
        if name not in self.names():
            raise OptionError(self.kind, f"there is no {self.kind} {name!r}. {suggest(name, self._classes)}")
        return self._classes[name]

    def _discover(self) -> None:
        if not self._discovered:
            for module in pkgutil.iter_modules(getattr(importlib.import_module(self._package), "__path__", [])):
                self._on_import(importlib.import_module(f"{self._package}.{module.name}"))
            self._discovered = True
