"""Environments with the lowest versions that `pyproject.toml` allows. `make floors` fetches them.

Each holds only what is lowered, and borrows the rest: `library` from this environment, and `pipeline` from both.
"""

import shutil
import site
import subprocess
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / ".floors"
EXTRAS = {"library": ("explain", "onnx", "timm"), "pipeline": ("pipeline",)}
# Their CUDA libraries take gigabytes, and on a CPU those of this environment will do.
WITHOUT_DEPENDENCIES = ("torch", "torchvision")


def floors(environment: str) -> dict[str, Requirement]:
    """By name, each pinned to its lower bound. An extra's bound replaces the library's."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [line for extra in EXTRAS[environment] for line in project["optional-dependencies"][extra]]
    pinned = {}
    for requirement in map(Requirement, project["dependencies"] + extras):
        if requirement.name != project["name"]:
            (lowest,) = (each.version for each in requirement.specifier if each.operator == ">=")
            requirement.specifier &= f"=={lowest}"
            pinned[requirement.name] = requirement
    return pinned


def python_of(environment: str) -> Path:
    return FOLDER / environment / "bin/python"


def fetch() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    borrowed, last = site.getsitepackages(), {}
    for environment in EXTRAS:
        venv.create(FOLDER / environment, symlinks=True)
        [packages] = (FOLDER / environment).glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text("\n".join(borrowed))
        borrowed.insert(0, str(packages))
        wanted = floors(environment)
        last |= {name: wanted.pop(name) for name in WITHOUT_DEPENDENCIES if name in wanted}
        _install(environment, *wanted.values())
    _install("library", "--no-deps", *last.values())  # Last, or pip would fetch those libraries for timm's sake.


def _install(environment: str, *arguments: object) -> None:
    command = [python_of(environment), "-m", "pip", "install", "--quiet", "--no-warn-conflicts", *map(str, arguments)]
    subprocess.run(command, check=True)


if __name__ == "__main__":
    fetch()
