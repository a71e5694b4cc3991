import json
import re
from pathlib import Path

import pytest
import torch
from PIL import Image

import capsmodels
from capsmodels.common.shipped import shipped_weights
from capsmodels.data.description import description_of
from tests.support.models import accuracy, digits

ROOT = Path(__file__).parents[3]
SETS = {
    "mnist": ((1, 28, 28), "0"),
    "fashion-mnist": ((1, 28, 28), "T-shirt/top"),
    "cifar10": ((3, 32, 32), "airplane"),
}


@pytest.mark.parametrize(
    ("name", "data"), [(name, data) for name in capsmodels.list_models() for data in shipped_weights(name)]
)
def test_each_is_small_complete_and_in_step_with_its_studys_record(name, data):
    model = capsmodels.create_model(name, pretrained=data)
    is_plain = name == "orthcaps_s" and not model.has_decoder
    assert shipped_weights(name)[data].stat().st_size < (1_000_000 if is_plain else 3_000_000)
    assert sum(parameter.numel() for parameter in model.parameters()) <= (110_000 if is_plain else 574_000)
    assert (model.input_shape, model.class_names[0]) == SETS[re.sub(r"-(v\d|decoder)$", "", data)]
    assert not model.training
    assert description_of(model).shape == model.input_shape

    record = json.loads(
        (ROOT / "evidence/records" / model.metadata["trial"]["study"]).with_suffix(".results.json").read_bytes()
    )
    [group] = [group for group in record["variants"] if group["name"] == name]
    [trial] = [trial for trial in group["trials"] if trial["seed"] == model.metadata["trial"]["seed"]]
    assert model.options == capsmodels.resolve_options(name, **group["options"])
    assert model.metadata["recipe"] == group["recipe"]
    assert model.metadata["score"]["test_accuracy"] == trial["test_accuracy"]
    page = (ROOT / "docs/library.md").read_text(encoding="utf-8")
    assert f"`{model.metadata['trial']['study']}` | {100 * trial['test_accuracy']:.2f} |" in page


def test_the_released_names_keep_their_scores():
    scores = [capsmodels.create_model("orthcaps_s", pretrained=data).metadata["score"] for data in SETS]
    assert [score["test_accuracy"] for score in scores] == [0.9964, 0.9389, 0.8606]


def test_the_mnist_weights_still_know_the_digits_they_were_trained_on():
    images, labels = digits()
    assert accuracy(capsmodels.create_model("orthcaps_s", pretrained="mnist"), images[:500], labels[:500]) > 0.99


def test_predict_takes_a_name_unless_a_file_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, labels = digits()
    Path("mnist").mkdir()  # A folder of that name, as data sets have, is no model.
    Image.fromarray((255 * images[0, 0]).round().to(torch.uint8).numpy()).save("mnist/digit.png")
    assert capsmodels.predict("mnist", "mnist")[0].label == str(int(labels[0]))
    capsmodels.save_model(capsmodels.create_model("cnn", class_names=["mine"]), "cifar10")
    assert capsmodels.predict("cifar10", "mnist")[0].label == "mine"


def test_predict_offers_the_nearest_name(tmp_path):
    Image.new("L", (28, 28)).save(tmp_path / "black.png")
    with pytest.raises(capsmodels.UserError, match=r"cifar-10: is neither .* Did you mean 'cifar10'"):
        capsmodels.predict("cifar-10", tmp_path)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("orthcaps_s", {"pretrained": "fashion"}, "no weights named 'fashion'. Did you mean 'fashion-mnist'"),
        (
            "orthcaps_s",
            {"pretrained": True},
            "no weights named True. .*Valid: cifar10, cifar10-v2, .*, mnist",
        ),
        ("capsnet", {"pretrained": "mnist"}, "None ship for this model"),
        ("orthcaps", {"pretrained": "mnist"}, "Did you mean 'orthcaps_s'"),
        ("orthcaps_s", {"pretrained": "mnist", "preset": "cifar10"}, r"only \d+% of its weights fit.*blocks=0"),
        ("cnn", {"pretrained": shipped_weights()["mnist"]}, "holds orthcaps_s, not cnn"),
        ("capsnet", {"input_shape": (1, 20_000, 20_000)}, r"has [\d,]{17} parameters.* GB .*`input_shape`"),
    ],
)
def test_what_cannot_be_honoured_is_refused(name, arguments, message):
    with pytest.raises(capsmodels.UserError, match=message):
        capsmodels.create_model(name, **arguments)


def changed_tensors(model, trained):
    theirs = trained.state_dict()
    return [key for key, each in model.state_dict().items() if key not in theirs or not each.equal(theirs[key])]


@pytest.mark.parametrize(
    ("arguments", "new"),
    [
        ({"num_classes": 12}, ["encoder.classes.transforms.vectors"]),
        ({"class_names": list("abcdefghij")}, ["encoder.classes.transforms.vectors"]),
        ({"num_classes": 10}, []),
        ({"input_shape": (1, 40, 40)}, ["encoder.flat.weight"]),
        ({"routing": "em"}, ["encoder.classes.routing.empty_logit", "encoder.classes.routing.beta_u"]),
    ],
)
def test_a_model_to_fine_tune_keeps_what_fits_and_names_the_rest(arguments, new):
    model = capsmodels.create_model("orthcaps_s", pretrained="mnist", **arguments)
    assert changed_tensors(model, capsmodels.create_model("orthcaps_s", pretrained="mnist")) == new
    assert model.metadata["init_from"]["not_taken"] == new and "score" not in model.metadata and model.training


def test_in_colour_it_answers_a_grey_image_as_it_did():
    grey, images = capsmodels.create_model("orthcaps_s", pretrained="mnist"), digits()[0][:2]
    colour = capsmodels.create_model("orthcaps_s", (3, 28, 28), pretrained="mnist").eval()
    torch.testing.assert_close(colour(images.expand(-1, 3, -1, -1)), grey(images), atol=1e-4, rtol=0)


def test_a_normalisation_that_is_given_is_kept():
    assert capsmodels.create_model("orthcaps_s", pretrained="mnist", input_mean=[0.5]).input_mean.item() == 0.5
