"""Sources in `plugins/`, starting from the example in the docs."""

import pytest

from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from tests.support.pictures import picture, save, write_classes
from tests.support.plugins import documented
from tests.support.preparing import prepared

EXAMPLE = documented("data.md")["named_files"]


@pytest.mark.parametrize("name", ["named-files", "folder"])
def test_the_example_is_a_source_even_under_a_built_in_name(name, plugins, tmp_path):
    plugins.write(**{name.replace("-", "_"): EXAMPLE})
    for number in range(20):
        save(picture(number), tmp_path / f"pets/{['cat', 'dog'][number % 2]}.{number}.jpg")
    data = prepared(tmp_path / "out", name, tmp_path / "pets")
    assert (data.class_names, len(data.train), len(data.val), len(data.test)) == (["cat", "dog"], 14, 2, 4)


def test_a_source_may_give_path_objects(plugins, tmp_path):
    plugins.write(paths=EXAMPLE.replace("[str(file) for file in files]", "files"))
    files = [save(picture(number), tmp_path / f"pets/{'ab'[number % 2]}.{number}.jpg") for number in range(8)]
    assert set(prepared(tmp_path / "out", "paths", tmp_path / "pets").test.details.files) < set(map(str, files))


def test_only_a_plugin_that_defines_load_is_offered(plugins):
    plugins.write(named_files=EXAMPLE, named_file="")
    with pytest.raises(ValueError, match="Did you mean 'named-files'"):
        DataSettings(name="named-file")


def test_a_source_may_build_on_a_built_in_one(plugins, tmp_path):
    plugins.write(
        inverted="from pipeline.sources import folder\n"
        "from pipeline.data.source import Source\n"
        "def load(settings):\n"
        "    source = folder.load(settings)\n"
        "    return Source(source.images, 1 - source.labels, source.class_names, source.splits)\n"
    )
    write_classes(tmp_path / "in", {"a": 1, "b": 2})
    assert load_source(DataSettings(name="inverted", path="in")).labels.tolist() == [1, 0, 0]
