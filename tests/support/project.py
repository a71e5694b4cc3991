"""A temporary copy of the project, in which commands run as a user would run them."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
from ruamel.yaml import YAML

from pipeline.settings.reading import read_yaml
from pipeline.store.folders import TrialStore

REPOSITORY = Path(__file__).parents[2]
CONTENTS = ("capsmodels", "pipeline", "stages", "plugins", ".dvc/plots", "dvc.yaml", ".dvcignore", ".gitignore")
PATIENCE = 900  # Seconds. Only a hang should ever reach it.
MARK = "CAPSMODELS_TEST_PROJECT"


def wait_until(condition: Callable[[], Any], what: str, patience: float = PATIENCE, pause: float = 0.1) -> Any:
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def answers(port):
    with suppress(OSError):
        return urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=30).status == 200


@dataclass
class Command:
    process: subprocess.Popen[bytes]
    log: Path
    root: Path

    @property
    def output(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace")

    def wait_for(self, condition: Callable[[], Any], what: str) -> Any:
        wait_until(lambda: condition() or self.process.poll() is not None, what)
        value = condition()
        assert value, f"the command ended before {what}:\n{self.output}"
        return value

    def signal_group(self, number: int) -> None:
        os.killpg(self.process.pid, number)

    def finish(self, succeeds: bool = True) -> str:
        code = self.process.wait(PATIENCE)
        assert (code == 0) == succeeds, f"exit code {code}:\n{self.output}\n{self._ends_of_logs()}"
        assert "Traceback" not in self.output, self.output
        return self.output

    def _ends_of_logs(self) -> str:
        """When Ray's native code ends a stage, its last words are only there."""
        logs = sorted(self.root.glob(".trials/logs/*.log"))
        return "\n".join(f"{log.name} ends:\n{log.read_text(errors='replace')[-4000:]}" for log in logs)


@dataclass
class Project:
    root: Path
    environment: dict[str, str]
    prefix: Sequence[str] = ()  # what enters a namespace
    commands: list[Command] = field(default_factory=list)

    @property
    def store(self) -> TrialStore:
        return TrialStore(self.root / ".trials")

    @property
    def params(self) -> dict[str, Any]:
        return read_yaml(self.root / "params.yaml")

    def write_params(self, params: dict[str, Any]) -> None:
        YAML().dump(params, self.root / "params.yaml")

    def start(self, *arguments: str, **environment: str) -> Command:
        """In a process group of its own, as from a shell."""
        log = self.root.parent / f"{uuid.uuid4().hex}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(
                [*self.prefix, *arguments],
                cwd=self.root,
                env=self.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                # A test run that was started in the background passes on an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.commands.append(Command(process, log, self.root))
        return self.commands[-1]

    def run(self, *arguments: str, succeeds: bool = True, **environment: str) -> str:
        return self.start(*arguments, **environment).finish(succeeds)

    def starts_of_ray(self) -> dict[str, int]:
        """By stage, in its last run."""
        logs = self.root.glob(".trials/logs/*.log")
        return {log.stem: count for log in logs if (count := log.read_text().count("Started a local Ray instance"))}

    def commit(self) -> None:
        self.run("git", "add", ".")
        self.run("git", "commit", "--quiet", "--allow-empty", "--message", "Test")

    def processes(self) -> list[psutil.Process]:
        """Every live process that descends from one of our commands, wherever it has been reparented."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(MARK) == self.environment[MARK] or self._works_here(process):
                    found.append(process)
        return found

    def close(self) -> None:
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for command in self.commands:
            command.process.wait()

    def _works_here(self, process: psutil.Process) -> bool:
        """Ray overwrites the visible environment of its workers with their titles."""
        return Path(process.cwd()).is_relative_to(self.root) and process.pid != os.getpid()


def make_project(folder: Path, params: dict[str, Any] | None = None, source: Path = REPOSITORY) -> Project:
    """A new git repository with the smoke study, or with `params`."""
    (folder / ".dvc").mkdir(parents=True)
    for name in (*CONTENTS, ".dvc/config", ".dvc/.gitignore"):
        if (source / name).is_dir():
            shutil.copytree(source / name, folder / name)
        else:
            shutil.copy(source / name, folder / name)
    shutil.copy(REPOSITORY / "studies/smoke.yaml", folder / "params.yaml")
    project = Project(folder, clean_environment())
    if params is not None:
        project.write_params(params)
    project.run("git", "init", "--quiet")
    project.commit()
    return project


def clean_environment() -> dict[str, str]:
    """Nothing of the developer's own cluster or tracking server."""
    ours = {
        name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "MLFLOW_", "DVC_", "GIT_"))
    }
    identity = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return ours | identity | {"PATH": path, MARK: uuid.uuid4().hex, "MLFLOW_DISABLE_TELEMETRY": "true"}
