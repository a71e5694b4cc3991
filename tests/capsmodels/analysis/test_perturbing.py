import pytest
import torch

import capsmodels
from tests.support.models import digits


def test_each_picture_is_the_decoding_of_the_top_capsule_with_one_dimension_moved():
    model, (images, labels) = capsmodels.create_model("orthcaps_s", pretrained="mnist-decoder"), digits()
    found = capsmodels.perturb_dimensions("mnist-decoder", images[0], offsets=[0, 0.2])
    capsules = model.encode(images[:1]).detach()
    capsules[0, labels[0], 5] += 0.2
    torch.testing.assert_close(found.images[5, 1], model.decode(capsules, labels[:1])[0])
    assert found.class_name.startswith(str(int(labels[0]))) and found._repr_png_().startswith(b"\x89PNG")
    class_mean = images[labels == labels[0]].mean(0)
    assert (found.images[0, 0] - images[0]).square().mean() < 0.5 * (class_mean - images[0]).square().mean()


def test_a_model_without_a_decoder_is_refused():
    with pytest.raises(capsmodels.UserError, match="has no decoder"):
        capsmodels.perturb_dimensions("mnist", digits()[0][0])
