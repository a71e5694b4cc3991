import pytest
import torch
from PIL import Image

import capsmodels
from capsmodels.analysis.explaining import explain, write_explanations
from tests.support.models import NARROW
from tests.support.pictures import picture, save


def test_the_region_that_matters_is_the_one_that_the_model_reads():
    model = capsmodels.create_model("cnn", (1, 24, 36), 2, channels=[1], kernels=[1], strides=[1], dense=[])
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
        model.body[0].weight.fill_(1)
        model.output.weight[1].view(24, 36)[4:8, 24:30] = 0.25  # Class 1 is light in this patch.
    image = torch.zeros(1, 24, 36)
    image[0, 4:8, 24:30] = image[0, 16:20, 3:9] = 1
    found = explain(model, image)
    assert found.importance[4:8, 24:30].min() > 0 and found.importance[12:].abs().max() == 0
    assert found.scores[1] == pytest.approx(torch.tensor(6.0).sigmoid())
    assert found.score_without == 0.5 and found.control_score > 0.85
    assert found.couplings is None and found.reconstruction is None


def test_a_capsule_model_adds_its_couplings_and_reconstruction(tmp_path):
    model, image = capsmodels.create_model("capsnet", num_classes=12, **NARROW["capsnet"]), torch.rand(1, 28, 28)
    found = explain(model, image)
    assert found.couplings.shape == (12, 4 * 36) and torch.allclose(found.couplings.sum(0), torch.ones(1))
    assert found.reconstruction.shape == image.shape and model.training
    [path] = write_explanations(model, [save(picture(0), tmp_path / "a.png")], tmp_path, False, print)
    assert Image.open(path).width == 5 * 384
