"""Small files in each set's documented format, served from this machine. No test asks another host."""

import functools
import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import scipy.io
from torchvision.datasets import CIFAR10, CIFAR100, MNIST, SVHN, FashionMNIST

from capsmodels.errors import UserError
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from pipeline.sources.standard import FashionMnist, Mnist
from tests.support.preparing import prepared

LABELS = np.arange(40) % 10
PARTS = {"train": slice(30), "test": slice(30, 40)}


def md5(content):
    return hashlib.md5(content).hexdigest()


def pixels(channels, side):
    return np.random.default_rng(0).integers(0, 256, (40, channels, side, side), dtype=np.uint8)


def publish_idx(dataset, source, url, patch):
    images, files = pixels(1, 28), {}
    for stem, part in zip(("train", "t10k"), PARTS.values(), strict=True):
        count = len(images[part])
        files[f"{stem}-images-idx3-ubyte"] = struct.pack(">4i", 2051, count, 28, 28) + images[part].tobytes()
        files[f"{stem}-labels-idx1-ubyte"] = struct.pack(">2i", 2049, count) + bytes(LABELS[part].tolist())
    packed = {f"{name}.gz": gzip.compress(content) for name, content in files.items()}
    patch(source, "checksums", {name: md5(content) for name, content in files.items()})
    patch(dataset, "resources", [(name, md5(content)) for name, content in packed.items()])
    patch(dataset, "mirrors", [url])
    return images, packed


def publish_cifar(dataset, prefix, url, patch):
    """A row holds 1024 red values, then green, then blue, each plane row by row."""
    images, archive = pixels(3, 32), io.BytesIO()
    members = {
        name: {"data": images[part].reshape(-1, 3072), f"{prefix}labels": LABELS[part].tolist()}
        for name, part in PARTS.items()
    }
    members["meta"] = {f"{prefix}label_names": list("abcdefghij")}
    members = {name: pickle.dumps(value) for name, value in members.items()}
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(f"{dataset.base_folder}/{name}")
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    for name in PARTS:
        patch(dataset, f"{name}_list", [[name, md5(members[name])]])
    patch(dataset, "meta", dataset.meta | {"filename": "meta", "md5": md5(members["meta"])})
    patch(dataset, "tgz_md5", md5(archive.getvalue()))
    patch(dataset, "url", url + dataset.filename)
    return images, {dataset.filename: archive.getvalue()}


def publish_svhn(url, patch):
    """X(:,:,:,i) is an image, and the digit 0 has the label 10."""
    images, files, entries = pixels(3, 32), {}, {}
    for split, part in PARTS.items():
        content, name = io.BytesIO(), f"{split}_32x32.mat"
        labels = np.where(LABELS[part] == 0, 10, LABELS[part])[:, None]
        scipy.io.savemat(content, {"X": images[part].transpose(2, 3, 1, 0), "y": labels})
        files[name] = content.getvalue()
        entries[split] = [url + name, name, md5(files[name])]
    patch(SVHN, "split_list", entries)
    return images, files


SETS = {
    "mnist": (functools.partial(publish_idx, MNIST, Mnist), "MNIST/raw"),
    "fashion-mnist": (functools.partial(publish_idx, FashionMNIST, FashionMnist), "FashionMNIST/raw"),
    "cifar10": (functools.partial(publish_cifar, CIFAR10, ""), ""),
    "cifar100": (functools.partial(publish_cifar, CIFAR100, "fine_"), ""),
    "svhn": (publish_svhn, ""),
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The URL of an empty folder, and that folder."""
    monkeypatch.setenv("no_proxy", "*")
    served = tmp_path / "served"
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=served)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{http.server_port}/", served
        http.shutdown()


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("name", SETS)
def test_a_download_is_read_and_its_test_split_kept(name, server, tmp_path, monkeypatch):
    images, files = SETS[name][0](server[0], monkeypatch.setattr)
    write(server[1], files)
    data = prepared(tmp_path / "out", name, tmp_path / "new/folder")
    labels = {image.tobytes(): label for image, label in zip(images, LABELS, strict=True)}
    for split in (data.train, data.val, data.test):
        assert [labels[image.tobytes()] for image in split.images] == split.labels.tolist()
    assert {image.tobytes() for image in data.test.images} == {image.tobytes() for image in images[PARTS["test"]]}
    assert (len(data.train), len(data.val), len(data.class_names)) == (20, 10, 10)


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("fault", ["not found", "wrong content"])
def test_a_failed_download_says_which_files_to_put_where(name, fault, server, tmp_path, monkeypatch):
    publish, inner = SETS[name]
    images, files = publish(server[0], monkeypatch.setattr)
    if fault == "wrong content":
        write(server[1], dict.fromkeys(files, b"<html>Please sign in</html>"))
    settings = DataSettings(name=name, path=str(tmp_path / "data"))
    with pytest.raises(UserError, match="download failed") as refusal:
        load_source(settings)
    assert f"in {tmp_path / 'data' / inner} and" in str(refusal.value)
    assert all(f"{file}  from  {server[0]}{file}" in str(refusal.value) for file in files)
    write(tmp_path / "data" / inner, files)
    assert np.array_equal(load_source(settings).images, images)


def test_an_unpacked_file_is_checked_too(server, tmp_path, monkeypatch):
    write(server[1], SETS["mnist"][0](server[0], monkeypatch.setattr)[1])
    settings = DataSettings(name="mnist", path=str(tmp_path))
    load_source(settings)
    path = tmp_path / "MNIST/raw/t10k-labels-idx1-ubyte"
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(UserError, match=f"{path.name}: wrong checksum"):
        load_source(settings)
    path.unlink()
    assert load_source(settings).labels.tolist() == LABELS.tolist()
