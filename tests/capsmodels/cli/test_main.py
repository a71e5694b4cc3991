import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import capsmodels
from capsmodels.cli.commands import in_the_pipeline
from capsmodels.cli.main import main, parse_arguments
from capsmodels.errors import UserError
from tests.support.pictures import picture, save

ROOT = Path(__file__).parents[3]


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """The exit code, standard output and standard error of a command."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["capsmodels", *arguments])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return command


@pytest.fixture
def model(tmp_path):
    model = capsmodels.create_model("cnn", (3, 32, 32), class_names=["=a,1", "@b"], channels=[8, 8]).eval()
    capsmodels.save_model(model, tmp_path / "m.safetensors")
    return model


@pytest.mark.parametrize("arguments", [["--help"], ["predict", "--help"], ["sweep", "--help"], ["--version"]])
def test_help_and_version_import_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "capsmodels", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "examples:\n  capsmodels " in result.stdout or result.stdout == f"capsmodels {capsmodels.__version__}\n"
    assert "argparse" in result.stderr and "torch" not in result.stderr


@pytest.mark.parametrize("command", [["sweep"], ["trials", "list"], ["ui"]])
def test_without_the_extra_the_pipelines_commands_say_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UserError, match=r"needs the extra \[pipeline\], and ray"):
        in_the_pipeline(parse_arguments(command))


def test_predict_prints_csv_that_a_spreadsheet_does_not_run(run, model, tmp_path):
    save(picture(0), tmp_path / '=猫, "1".png')
    code, output, _ = run("predict", "m.safetensors", '=猫, "1".png')
    [right] = capsmodels.predict(model, '=猫, "1".png')
    assert code == 0
    assert list(csv.reader(output.splitlines())) == [
        ["file", "label", "score"],
        [f"'{right.file}", f"'{right.label}", f"{right.score:.6f}"],
    ]


def test_all_scores_gives_a_column_a_class(run, model, tmp_path):
    save(picture(0), tmp_path / "a.png")
    header, row = csv.reader(run("predict", "m.safetensors", "a.png", "--all-scores")[1].splitlines())
    right = model(torch.tensor(np.asarray(picture(0))).permute(2, 0, 1)[None] / 255)[0].tolist()
    assert header == ["file", "label", "score", "score_=a,1", "score_@b"]
    assert [float(cell) for cell in row[2:]] == pytest.approx([max(right), *right], abs=1e-6)


def test_explain_draws_each_image_and_replaces_nothing_unasked(run, model, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    for folder in ("a", "b"):
        save(picture(0), tmp_path / "in" / folder / "$x^$ 猫.png")
    assert run("explain", "m.safetensors", "in")[::2] == (0, "")
    pictures = sorted((tmp_path / "explanations").iterdir())
    assert [path.name for path in pictures] == ["$x^$ 猫-2.explained.png", "$x^$ 猫.explained.png"]
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in pictures)
    assert "--force" in run("explain", "m.safetensors", "in")[2]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("", 2, "required: COMMAND"),
        ("predict m.safetensors", 2, "required: PATH"),
        ("predict m.safetensors a.png --batch-size 0", 2, "above 0"),
        ("summary capsnet --input-shape 28", 2, "3x32x32"),
        ("predict m.safetensors absent.png", 1, "absent.png: no such file"),
        ("predict absent.safetensors a.png", 1, "absent.safetensors: cannot be read"),
        ("export m.safetensors m.safetensors --force", 1, "a new file"),
        ("summary capsnt", 1, "Did you mean 'capsnet'?"),
        ("summary capsnet --option num_classes=3", 1, "no such option"),
        ("summary matrix_capsnet --input-shape 1x8x8", 1, "too small"),
        ("summary m.safetensors --classes 3", 1, "a saved model is fixed"),
        ("list --plugin absent.py", 1, "absent.py"),
        ("init m.safetensors", 1, "in the way"),
    ],
)
def test_exit_codes_and_messages(arguments, code, message, run, model):
    found, output, errors = run(*arguments.split())
    assert (found, output) == (code, "") and message in errors


def test_list_and_summary(run, model):
    assert set(capsmodels.list_models() + capsmodels.list_routings()) <= set(run("list")[1].split())
    assert "106,928" in run("summary", "mnist")[1]
    assert "6,804,224" in run("summary", "capsnet", "--option", "decoder=false")[1]
    assert f"{sum(each.numel() for each in model.parameters()):,}" in run("summary", "m.safetensors")[1]


@pytest.mark.slow
def test_a_plugin_is_known_only_when_named(tmp_path):
    source = "import capsmodels\nfrom capsmodels.models.base import MODELS\n\n"
    (tmp_path / "mine.py").write_text(
        source + "@capsmodels.register_model('mine')\nclass Mine(MODELS.get('cnn')): ...\n"
    )
    for arguments, known in ((["--plugin", "mine.py"], True), ([], False)):
        command = [sys.executable, "-m", "capsmodels", "list", *arguments]
        assert ("mine" in subprocess.check_output(command, cwd=tmp_path, text=True).split()) == known


@pytest.mark.slow
def test_export_writes_onnx_and_overwrites_only_when_told(run, model, tmp_path):
    (tmp_path / "m.onnx").write_text("mine")
    assert run("export", "m.safetensors")[0] == 1 and (tmp_path / "m.onnx").read_text() == "mine"
    assert run("export", "m.safetensors", "--force")[0] == 0
    images = torch.rand(3, 3, 32, 32)
    [scores] = onnxruntime.InferenceSession("m.onnx").run(None, {"images": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(scores), model(images).detach())
