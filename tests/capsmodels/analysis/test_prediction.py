import numpy as np
import pytest
import torch
from PIL import Image

import capsmodels
from capsmodels.data.appearance import appearance_of, how_unlike_training
from capsmodels.data.description import Description
from tests.support.models import digits
from tests.support.pictures import picture, save, scatter_litter, write_classes

NAMES = ["café", "=dog", "猫"]


def tiny_model(shape, preparation=None):
    torch.manual_seed(0)
    model = capsmodels.create_model("cnn", shape, class_names=NAMES, channels=[8, 8])
    if preparation:
        model.metadata["preparation"] = preparation
    return model.eval()


def expected(model, pixels):
    with torch.no_grad():
        scores, labels = model(torch.tensor(np.array(pixels)) / 255).max(dim=1)
    return [
        (NAMES[label], pytest.approx(score, abs=1e-6)) for label, score in zip(labels, scores.tolist(), strict=True)
    ]


def test_a_model_trained_on_a_canvas_gets_the_image_in_its_centre(tmp_path):
    model, image = tiny_model((1, 40, 40), Description((1, 28, 28)).to_json()), picture(0, (28, 28), grey=True)
    canvas = np.zeros((1, 40, 40), np.uint8)
    canvas[0, 6:34, 6:34] = image
    files = [save(image, tmp_path / "small.png"), save(Image.fromarray(canvas[0]), tmp_path / "whole.png")]
    assert [prediction[1:] for prediction in capsmodels.predict(model, files)] == expected(model, [canvas, canvas])


def test_a_model_in_training_is_left_as_it_was(tmp_path):
    model = tiny_model((3, 32, 32))
    right = expected(model, [np.asarray(picture(0)).transpose(2, 0, 1)])
    [prediction] = capsmodels.predict(model.train(), save(picture(0), tmp_path / "a.png"))
    assert [prediction[1:]] == right and model.training


def test_bad_files_are_refused_together_or_skipped_aloud(tmp_path):
    model, files = tiny_model((3, 32, 32)), write_classes(tmp_path, {"a": 3})
    scatter_litter(tmp_path)
    files[1].write_text("x")
    (tmp_path / "notes.txt").write_text("x")
    paths, heard = [tmp_path, tmp_path / "absent.png"], []
    with pytest.raises(capsmodels.UserError, match=r"(?s)1\.png: not a PNG.*absent\.png: no such file"):
        capsmodels.predict(model, paths, warn=lambda message: None)
    predictions = capsmodels.predict(model, paths, skip_bad_files=True, warn=heard.append)
    assert [prediction.file for prediction in predictions] == [str(files[0]), str(files[2])]
    assert [message.split()[0] for message in heard] == ["Passed", "Skipped", "Skipped"]


def test_no_images_is_an_error(tmp_path):
    with pytest.raises(capsmodels.UserError, match="No images in"):
        capsmodels.predict(tiny_model((3, 32, 32)), tmp_path)


@pytest.mark.parametrize("stored", [True, False], ids=["by the stored range", "by the normalisation"])
def test_a_dark_digit_on_white_paper_gets_a_warning_and_a_light_one_on_black_none(stored, tmp_path):
    model, heard = capsmodels.create_model("orthcaps_s", pretrained="mnist"), []
    if not stored:
        del model.metadata["appearance"]
    digit = (255 * digits()[0][0, 0]).byte().numpy()
    files = [save(Image.fromarray(pixels), tmp_path / name) for name, pixels in [("a.png", digit), ("b.png", ~digit)]]
    assert len(capsmodels.predict(model, files, warn=heard.append)) == 2
    [warning] = heard
    assert warning.startswith("Far lighter") and f"1 of 2 images, such as {files[1]}" in warning


def test_the_range_of_a_few_images_admits_others_of_their_kind_and_names_what_differs():
    model, images = tiny_model((1, 28, 28)), digits()[0]
    model.metadata["appearance"] = appearance_of(images[:50].split(16))
    assert set(how_unlike_training(model, images[50:1050])) == {None}
    faint, on_grey = images[0] / 20, images[0].clamp_min(0.4)
    assert how_unlike_training(model, torch.stack([faint, on_grey])) == ["lower in contrast", "lighter at the edges"]
