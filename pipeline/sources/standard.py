"""MNIST, Fashion-MNIST, CIFAR and SVHN through torchvision, which downloads what is missing and checks it."""

import importlib
import socket
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from capsmodels.errors import UserError
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source, refuse
from pipeline.extensions import SOURCES, DataSource

_TIMEOUT_SECONDS = 30


class StandardSet(DataSource):
    dataset: ClassVar[str]  # its class in torchvision

    @classmethod
    def files(cls, settings: DataSettings) -> list[Path]:
        return []  # Their checksums are fixed.


@SOURCES.register("mnist")
class Mnist(StandardSet):
    """60,000 training and 10,000 test digits."""

    dataset = "MNIST"
    # The MD5 of each unpacked file. torchvision checks only the archives that it unpacks.
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
        "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
        "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
        "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
    }

    @classmethod
    def load(cls, settings: DataSettings) -> Source:
        dataset, is_whole = _torchvision(cls.dataset), _torchvision("utils").check_integrity
        raw = settings.location / cls.dataset / "raw"
        present = {raw / name: md5 for name, md5 in cls.checksums.items() if (raw / name).exists()}
        damaged = [f"{path}: wrong checksum" for path, md5 in present.items() if not is_whole(path, md5)]
        refuse("data.path", damaged, "Delete these files to have them restored.")
        files = {name: dataset.mirrors[0] + name for name, _ in dataset.resources}
        parts = _download(lambda train: dataset(settings.location, train, download=True), raw, files)
        train, test = ((part.data.numpy()[:, None], part.targets.numpy()) for part in parts)
        return Source.with_official_test(train, test, "0123456789" if cls is Mnist else dataset.classes)


@SOURCES.register("fashion-mnist")
class FashionMnist(Mnist):
    """60,000 training and 10,000 test pictures of clothes."""

    dataset = "FashionMNIST"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "train-labels-idx1-ubyte": "9018921c3c673c538a1fc5bad174d6f9",
        "t10k-images-idx3-ubyte": "8181f5470baa50b63fa0f6fddb340f0a",
        "t10k-labels-idx1-ubyte": "15d484375f8d13e6eb1aabb0c3f46965",
    }


@SOURCES.register("cifar10")
class Cifar10(StandardSet):
    """50,000 training and 10,000 test photographs."""

    dataset = "CIFAR10"

    @classmethod
    def load(cls, settings: DataSettings) -> Source:
        dataset, root = _torchvision(cls.dataset), settings.location
        parts = _download(lambda train: dataset(root, train, download=True), root, {dataset.filename: dataset.url})
        train, test = ((part.data.transpose(0, 3, 1, 2), np.array(part.targets)) for part in parts)
        return Source.with_official_test(train, test, parts[0].classes)


@SOURCES.register("cifar100")
class Cifar100(Cifar10):
    """As many, with the fine labels."""

    dataset = "CIFAR100"


@SOURCES.register("svhn")
class Svhn(StandardSet):
    """Street View House Numbers, cropped digits: 73,257 for training and 26,032 for testing, without the extra set."""

    @classmethod
    def load(cls, settings: DataSettings) -> Source:
        dataset, root = _torchvision("SVHN"), settings.location
        files = {name: url for url, name, _ in (dataset.split_list[part] for part in ("train", "test"))}
        train, test = _download(lambda train: dataset(root, "train" if train else "test", download=True), root, files)
        return Source.with_official_test((train.data, train.labels), (test.data, test.labels), "0123456789")


def _torchvision(name: str) -> Any:
    """It takes seconds to import, so listing the sources does without it."""
    return getattr(importlib.import_module("torchvision.datasets"), name)


def _download(open_part: Callable[[bool], Any], folder: Path, files: dict[str, str]) -> tuple[Any, Any]:
    """`open_part(True)` for training and `open_part(False)` for testing. `files` maps each name to its URL."""
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)  # torchvision sets none, and would wait for ever behind a firewall.
    try:
        return open_part(True), open_part(False)
    except (OSError, HTTPException, RuntimeError) as error:
        reason = " ".join(str(error).split())
        wanted = "".join(f"\n  {name}  from  {url}" for name, url in files.items())
        raise UserError(
            f"data.path: the data set is missing or damaged, and the download failed: {reason}\n"
            f"Put these files, as they are, in {folder.absolute()} and run again:{wanted}"
        ) from None
    finally:
        socket.setdefaulttimeout(previous)
