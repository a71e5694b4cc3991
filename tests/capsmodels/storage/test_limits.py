"""A stranger's model file, opened in a process whose memory and processor time are capped."""

import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch

import capsmodels
from capsmodels import create_model
from capsmodels.storage import limits
from tests.support.models import EVERY_MODEL
from tests.support.pictures import picture, save

CAPPED = """
import json, os, resource, signal, sys, time, psutil, torch, torch._dynamo, capsmodels
torch.set_num_threads(1)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 3 * 2**30,) * 2)
images, *paths = sys.argv[1:]
found = {}
for path in paths:
    signal.setitimer(signal.ITIMER_PROF, 30)  # Ends the process.
    try:
        found[os.path.basename(path)] = f"{len(capsmodels.predict(path, images))} predictions"
    except capsmodels.UserError as error:
        found[os.path.basename(path)] = str(error)
print(json.dumps(found))
"""


def nested(depth):
    return {"match": "cnn", "match_options": nested(depth - 1)} if depth else {}


def claiming(model, tensors=None, **claims):
    content = capsmodels.model_to_bytes(model)
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    description = json.loads(header["__metadata__"]["capsmodels"]) | claims
    return safetensors.torch.save(tensors or model.state_dict(), {"capsmodels": json.dumps(description)})


def test_small_files_that_claim_too_much_are_refused_within_the_caps(tmp_path):
    tiny, stem = create_model("cnn", channels=[4]), ("stem_channels", "stem_strides")
    wide = create_model("cnn", channels=[5000], strides=[1], dense=[])
    shared = create_model("capsnet", conv_channels=1, shared_weights=True, decoder=False)
    patient = create_model("capsnet", conv_channels=1, shared_weights=True, decoder=False, iterations=1000)
    whole_numbers = {key: tensor.long() for key, tensor in tiny.state_dict().items()}
    cases = {
        "long lists": (claiming(tiny, name="orthcaps_s", options=dict.fromkeys(stem, [1] * 10**6)), "100,000 values"),
        "many layers": (claiming(tiny, options={"channels": [1], "dense": [1] * 90_000}), "20,000 tensors"),
        "many tensors": (claiming(tiny, {str(n): torch.empty(0) for n in range(20_001)}), "20,000 tensors"),
        "nested": (claiming(tiny, options=nested(200)), "8 levels"),
        "huge images": (claiming(tiny, input_shape=[1, 30_000, 30_000]), "150,000,000 pixels"),
        "wide maps": (claiming(wide, input_shape=[1, 1000, 1000]), "2,147,483,648 values"),
        "many votes": (claiming(shared, input_shape=[1, 2000, 2000]), "2,147,483,648 values"),
        "many rounds": (claiming(patient, input_shape=[1, 200, 200]), "2,147,483,648 values"),
        "many classes": (claiming(tiny, class_names=None, options={"num_classes": 10**12}), "damaged"),
        "overflow": (claiming(tiny, options={"channels": [2**62, 2**62]}), "damaged"),
        "beyond floats": (claiming(tiny, options={"channels": [10**400]}), "damaged"),
        "endless version": (claiming(tiny, format_version=float("inf")), "not a capsmodels model"),
        "whole numbers": (claiming(tiny, whole_numbers), "damaged"),
        "more than there is": (claiming(wide, input_shape=[1, 600, 600]), "not enough memory"),
        "fits one at a time": (claiming(wide, input_shape=[1, 170, 170]), "6 predictions"),
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    for number in range(6):
        save(picture(number), tmp_path / "images" / f"{number}.png")
    command = [sys.executable, "-c", CAPPED, *(tmp_path / name for name in ["images", *cases])]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert {name: found[name] for name, (_, expected) in cases.items() if expected not in found[name]} == {}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("orthcaps_d", {"blocks": 100, "stem_strides": [2, 4], "primary_types": 4}),
        ("orthcaps_s", {"blocks": 2, "routing": "dynamic", "iterations": 1000, "tolerance": 0.01}),
        ("cnn", {"channels": [1024], "strides": [1]}),
        ("cnn", {"channels": [1] * 300}),
    ],
)
def test_the_extremes_of_the_pipelines_settings_still_open(name, options):
    model = create_model(name, (3, 1024, 1024), **options)
    assert capsmodels.model_from_bytes(capsmodels.model_to_bytes(model)).options == model.options


def test_the_largest_tensor_is_the_widest_map():
    model = create_model("cnn", (3, 40, 60), channels=[7, 50, 9], strides=[1, 2, 1])
    assert capsmodels.model_from_bytes(capsmodels.model_to_bytes(model)).largest_tensor == 50 * 20 * 30


def runs_to_its_end(name, **options):
    with torch.device("meta"):
        model = create_model(name, **options)
    outputs = []
    model.register_forward_hook(lambda module, given, scores: outputs.append(scores.shape))
    limits.largest_tensor(model)
    return outputs == [(1, 10)]


@EVERY_MODEL
def test_every_model_is_measured_to_its_end(name):
    assert runs_to_its_end(name)


@pytest.mark.parametrize("routing", capsmodels.list_routings())
def test_every_routing_is_measured_to_its_end(routing):
    assert runs_to_its_end("orthcaps_s", blocks=1, routing=routing)
