import pytest

from capsmodels.errors import UserError
from tests.support.pictures import picture, save, write_views
from tests.support.preparing import prepared


def test_views_are_read_by_name_and_masks_are_not_images(tmp_path):
    write_views(tmp_path / "in")
    save(picture(0), tmp_path / "in/cow1/maps/cow1-090-000-map.png")
    data = prepared(tmp_path / "out", "eth80", tmp_path / "in")
    assert (data.class_names, data.warnings) == (["cow", "cup"], ["Found 40 views; ETH-80 has 3,280."])
    details = data.test.details
    for row, (file, label) in enumerate(zip(details.files, data.test.labels, strict=True)):
        name, polar, azimuth = (details.columns[column][row] for column in ("object", "polar", "azimuth"))
        assert file.endswith(f"{name}-{int(polar):03}-{int(azimuth):03}.png") and name[:3] == data.class_names[label]
    assert set(details.columns["object"]).isdisjoint(data.train.details.columns["object"])


def test_no_views_and_two_copies_are_refused(tmp_path):
    with pytest.raises(UserError, match="no ETH-80 views"):
        prepared(tmp_path / "out", "eth80", tmp_path / "in")
    write_views(tmp_path / "in/cropped")
    write_views(tmp_path / "in/whole")
    with pytest.raises(UserError, match=r"40 times.*one view in several files"):
        prepared(tmp_path / "out", "eth80", tmp_path / "in")
