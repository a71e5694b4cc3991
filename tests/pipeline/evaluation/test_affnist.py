import numpy as np
import pytest
import torch
from scipy.io import savemat

from capsmodels.errors import UserError
from pipeline.evaluation import affnist
from pipeline.evaluation.questions import affine
from pipeline.study.measurements import question_inputs
from pipeline.tasks import TaskSettings
from tests.support.subjects import HandBuilt, subject_of
from tests.support.trials import study_of


def write(path, labels, **replaced):
    """The official layout: one column an image, row by row. Digit k has one bright pixel, at row k and column 3."""
    image = np.zeros((1600, len(labels)), dtype=np.uint8)
    image[np.array(labels) * 40 + 3, np.arange(len(labels))] = 255
    fields = {"image": image, "label_int": np.array([labels], dtype=np.uint8)} | replaced
    savemat(path, {"affNISTdata": fields}, do_compression=True)
    return path


def reads_the_row(**task):
    model = HandBuilt(lambda images: images[:, 0, :10, 3], 10, (1, task.get("canvas", 40), task.get("canvas", 40)))
    return subject_of(
        model,
        torch.zeros(4, 1, 28, 28, dtype=torch.uint8),
        [0, 0, 0, 1],
        TaskSettings(name="placed", **task),
        batch_size=2,
    )


def test_official_files_are_scored_apart_from_the_generated_digits(tmp_path):
    write(tmp_path / "1.mat", [7, 2, 9])
    write(tmp_path / "2.MAT", [4], label_int=np.array([[5]]))
    (tmp_path / "._1.mat").write_bytes(b"litter")
    answer = affine.measure(reads_the_row(), affine.Settings(affnist=str(tmp_path)))
    assert (answer.metrics["affnist_accuracy"], answer.details["affnist_images"]) == (0.75, 4)
    generated = affine.measure(reads_the_row(), affine.Settings())
    assert generated.metrics["generated_accuracy"] == 0.75
    assert not any("affnist" in key for key in [*generated.metrics, *generated.details, *generated.arrays])


def test_bad_files_are_refused_by_name(tmp_path):
    whole = write(tmp_path / "whole.mat", [1, 2]).read_bytes()
    damaged = [whole[:size] for size in (0, 60, 140, len(whole) - 9)] + [b"PK\x03\x04 still zipped" * 20]
    for content in damaged:
        (tmp_path / "bad.mat").write_bytes(content)
        with pytest.raises(UserError, match=r"bad\.mat: not a readable affNIST file"):
            list(affnist.read(tmp_path / "bad.mat", 8))
    with pytest.raises(UserError, match=r"small\.mat: holds \(784, 2\)"):
        list(affnist.read(write(tmp_path / "small.mat", [1, 2], image=np.zeros((784, 2), np.uint8)), 8))
    with pytest.raises(UserError, match=r"evaluate\.affine\.affnist: no \.mat file"):
        list(affnist.read(tmp_path / "absent.mat", 8))
    with pytest.raises(UserError, match="40×40"):
        affine.measure(reads_the_row(canvas=36), affine.Settings(affnist=str(tmp_path / "whole.mat")))


def test_generated_digits_keep_their_ink_and_roam_the_canvas():
    digits = torch.zeros(500, 1, 28, 28)
    digits[..., 6:22, 8:20] = 1
    uniform = torch.rand(500, affnist.DRAWS, generator=torch.Generator().manual_seed(0))
    images = affnist.generate(digits, uniform, 40)
    stretch = (0.8 + 0.4 * uniform[:, 2:4]).prod(1)  # rotation and shear keep the area
    torch.testing.assert_close(images.sum((1, 2, 3)), 16 * 12 * stretch, rtol=0.02, atol=0)
    assert (images.amax(0)[0, 2:-2, 2:-2] > 0).float().mean() > 0.99


def test_an_experiment_in_a_copy_finds_the_projects_files_under_the_same_key(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/test.mat").write_text("ignored by git")
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    found = []
    for place in (tmp_path, tmp_path / "copy"):
        place.mkdir(exist_ok=True)
        monkeypatch.chdir(place)
        found.append(question_inputs(study_of(evaluate={"affine": {"affnist": "data/test.mat"}}))["affine"]["files"])
    assert found[0] == found[1] and list(found[0]) == ["data/test.mat"]
