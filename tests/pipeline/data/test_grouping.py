"""Groups that nobody has named: in a table's columns, and in subfolders."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

from capsmodels.data.splitting.groups import likeliest_columns
from capsmodels.errors import UserError
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from tests.support.preparing import prepared
from tests.support.related import in_two_splits, put, view, write_table

ROW = np.arange(180)
OWNER = ROW // 3
RANDOM = np.random.default_rng(0)
LABEL, LABEL_BY_ROW = RANDOM.integers(3, size=60)[OWNER], RANDOM.integers(3, size=180)


def of_owner(values):
    return np.array(list(values))[OWNER]


AGE, SEX = of_owner(RANDOM.integers(20, 90, 60)), of_owner(RANDOM.choice(["f", "m"], 60))
PLACE = of_owner(
    RANDOM.choice(["back", "face", "foot", "hand", "neck", "chest", "scalp", "trunk", "ear", "arm", "leg", "hip"], 60)
)
NO_GROUPS = {
    "age": AGE,
    "Patient Age": [f"{age:03}Y" for age in AGE],
    "Alter": RANDOM.integers(20, 90, 180),
    "sex": SEX,
    "Ort": PLACE,
    "site": [f"H{number:02}" for number in OWNER % 12],
    "site_id": OWNER % 12,
    "dx_type": np.array(["histo", "follow_up", "consensus"])[LABEL],
    "class_id": LABEL + 100,
    "kind": [f"{'abc'[label]}{'wxyz'[owner % 4]}" for label, owner in zip(LABEL, OWNER, strict=True)],
    "diameter": of_owner(RANDOM.uniform(1, 9, 60).round(2)),
    "azimuth": ROW % 15 * 24,
    "annotator_id": ROW % 11,
    "image_id": ROW + 1000,
}
GROUPS = {
    "lesion_id": [f"HAM_{owner:07}" for owner in OWNER],
    "Fall": OWNER + 17,
    "with thousands": [f"{owner * 37:,}" for owner in OWNER],
    "with an exponent": [f"{owner * 37:.3E}" for owner in OWNER],
    "Tier": of_owner("".join(RANDOM.choice(list("abcdefgh"), 6)) for _ in range(60)),
    "StudyInstanceUID": [f"1.2.840.{owner}.7" for owner in OWNER],
    "src": [hashlib.sha1(bytes([owner])).hexdigest() for owner in OWNER],
}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    root = tmp_path_factory.mktemp("lesions")
    return [put(view(owner, row), root / f"{row}.png") for row, owner in enumerate(OWNER)]


@pytest.fixture
def table(images, tmp_path):
    return lambda columns, label=LABEL: write_table(tmp_path / "t.csv", {"path": images, "label": label} | columns)


def groups_of(path, name="csv", **settings):
    source = load_source(DataSettings(name=name, path=str(path), **settings))
    assert source.problems == []
    return source.groups if source.groups is None else source.groups.tolist()


@pytest.mark.parametrize("name", GROUPS)
def test_a_group_is_found_among_columns_that_are_none(name, table):
    assert groups_of(table(NO_GROUPS | {name: GROUPS[name]})) == OWNER.tolist()


def test_age_sex_site_and_method_are_no_groups(table):
    assert groups_of(table(NO_GROUPS)) is None


@pytest.mark.parametrize(
    "columns",
    [{"Proband": [f"P{owner}" for owner in OWNER]}, {"case": OWNER}, {"Proband": OWNER, "age": AGE, "sex": SEX}],
    ids=["by its codes", "by its name", "by the columns that follow from it"],
)
def test_a_group_whose_images_have_different_labels(columns, table):
    assert groups_of(table(columns, LABEL_BY_ROW)) == OWNER.tolist()


def test_an_array_file_has_groups_too(tmp_path):
    np.savez(
        tmp_path / "a.npz", x=[view(owner, row) for row, owner in enumerate(OWNER)], y=LABEL, lesion=OWNER, age=AGE
    )
    assert groups_of(tmp_path, "npz") == OWNER.tolist()


@pytest.mark.parametrize("design", [{}, {"folds": 3}])
def test_no_lesion_is_in_two_splits_and_the_report_says_why(design, table, tmp_path):
    data = prepared(tmp_path / "out", "csv", table({"lesion_id": GROUPS["lesion_id"], "age": AGE}), **design)
    assert in_two_splits(data, lambda file: int(Path(file).stem) // 3) == set()
    assert "'lesion_id'" in data.warnings[0] and "data.columns.group" in data.warnings[0]


def test_the_widest_of_nested_groups_wins_and_the_choice_can_be_overridden(table):
    path = table({"slide_id": OWNER, "case_id": OWNER // 2})
    assert groups_of(path) == (OWNER // 2).tolist()
    assert groups_of(path, columns={"group": "Slide ID"}) == OWNER.tolist()
    assert groups_of(path, columns={"group": "none"}) is None


def test_groups_that_cross_are_refused_until_one_is_named(table):
    with pytest.raises(UserError, match=r"'video_id' and 'person_id' could each be the group.*data\.columns\.group"):
        groups_of(table({"video_id": OWNER, "person_id": ROW % 20}, LABEL_BY_ROW))


def test_rows_that_lack_a_found_group_are_on_their_own(table):
    groups = groups_of(table({"lesion_id": ["", "", "NA", "NA", *GROUPS["lesion_id"][4:]]}))
    assert groups[:9] == [0, 1, 2, 3, 4, 4, 5, 5, 5]


def test_a_guessed_group_in_two_given_splits_is_not_trained_on_and_a_named_one_is_refused(table, tmp_path):
    path = table({"lesion_id": GROUPS["lesion_id"], "split": np.where(ROW < 100, "train", "test")})
    data = prepared(tmp_path / "out", "csv", path)
    assert (len(data.train) + len(data.val), len(data.test)) == (99, 80)
    assert "Left out 1 image(s) with their group in the test split" in data.warnings[1]
    with pytest.raises(UserError, match=r"(?s)'ham_0000033' is in train \(line 101\) and test.*data.columns.group"):
        prepared(tmp_path / "out", "csv", path, columns={"group": "lesion_id"})


def write_folders(root, folder_of, owners=20):
    for row in range(6 * owners):
        put(view(row // 6, row), root / folder_of(row // 6, row % 6) / f"{row}.png")
    return root


@pytest.mark.parametrize(
    ("folder_of", "owners"),
    [
        (lambda owner, n: f"{owner % 2}/patient {owner}", 20),
        (lambda owner, n: f"{n % 2}/{owner}", 20),
        (lambda owner, n: f"{owner % 2}/slide-{owner}/{[40, 100, 200][n % 3]}X", 20),
        (lambda owner, n: f"{owner % 2}/{[40, 100, 200][n % 3]}X/{owner}", 20),
        (lambda owner, n: f"{owner % 2}/images/{2023 + n % 2}/{'abcdefghijklmnopqrst'[owner]}", 20),
        (lambda owner, n: f"{owner % 2}/s{owner}", 6),
        (lambda owner, n: f"{n % 2}/patient{owner}", 5),
    ],
    ids=[
        "patients",
        "in two classes",
        "slides, zooms",
        "zooms, slides",
        "years, names",
        "three a class",
        "five in all",
    ],
)
def test_a_subfolder_is_a_group(folder_of, owners, tmp_path):
    data = prepared(tmp_path / "out", "folder", write_folders(tmp_path / "in", folder_of, owners))
    assert in_two_splits(data, lambda file: int(Path(file).stem) // 6) == set()
    assert len(data.train) + len(data.val) + len(data.test) == 6 * owners and "'subfolder " in data.warnings[0]


@pytest.mark.parametrize("inner", ["images", "202{}", "{}00X"])
def test_subfolders_too_few_to_split_by_are_no_groups(inner, tmp_path):
    assert groups_of(write_folders(tmp_path, lambda owner, n: f"{owner % 2}/{inner.format(n % 4)}"), "folder") is None


def test_kinds_above_slides_are_refused_until_the_level_is_named(tmp_path):
    write_folders(tmp_path, lambda owner, n: f"{owner % 2}/kind {'abcdef'[owner % 6]}/slide {owner}", 24)
    with pytest.raises(UserError, match="'subfolder 1' and 'subfolder 2' could each be the group"):
        groups_of(tmp_path, "folder")
    assert len(set(groups_of(tmp_path, "folder", columns={"group": "subfolder 2"}))) == 24
    assert groups_of(tmp_path, "folder", columns={"group": "none"}) is None


def test_the_folders_in_a_tables_paths_are_groups_unless_they_only_share_out_the_files(tmp_path):
    files = [f"images/{owner:03}/{row}.png" for row, owner in enumerate(OWNER)]
    assert groups_of(write_table(tmp_path / "t.csv", {"path": files, "label": LABEL})) == OWNER.tolist()
    files = [f"images_{row % 12:03}/{row}.png" for row in ROW]
    assert groups_of(write_table(tmp_path / "t.csv", {"path": files, "label": LABEL})) is None


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("folder", {"columns": {"group": "patient"}}, "data.columns.group: .*'patient'.*subfolder 1"),
        ("mnist-5k", {"columns": {"group": "writer"}}, "data.columns.group: .*only images and labels"),
        ("folder", {"columns": {"label": "dx"}}, "data.columns.label: it is for csv, and data.name is folder"),
        ("folder", {"columns": {"split": "usage"}}, "data.columns.split"),
        ("folder", {"image_folder": "images"}, "data.image_folder"),
        ("mnist-5k", {"pixel_shape": [14, 56]}, "data.pixel_shape"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(name, settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        groups_of(write_folders(tmp_path, lambda owner, n: f"{owner % 2}/{owner}", 2), name, **settings)


@pytest.mark.parametrize("stray", ["inf", "#DIV/0!"])
def test_one_stray_cell_does_not_hide_a_column_of_numbered_groups(stray):
    cells = [stray, *(str(1000 + 37 * (row // 3)) for row in range(1, 180))]
    assert likeliest_columns({"Fall": cells}, np.arange(180) // 3 % 3, {}) == ["Fall"]


def write_people(root, name_of, count=120):
    for row in range(count):
        put(view(row // 4, row), root / name_of(row // 4, row))
    return root


def test_a_person_in_the_file_names_stays_in_one_split_and_another_part_can_be_named(tmp_path):
    root = write_people(tmp_path / "in", lambda owner, row: f"{owner % 2}/person{owner}_site{owner // 2}_{row}.jpeg")
    data = prepared(tmp_path / "out", "folder", root)
    assert in_two_splits(data, lambda file: Path(file).name.partition("_")[0]) == set()
    assert "a part of the file name, such as 'person0'" in data.warnings[0] and "data.columns.group" in data.warnings[0]
    for setting in ("name part 2", r"_site(\d+)_"):
        assert len(set(groups_of(root, "folder", columns={"group": setting}))) == 15
    assert groups_of(root, "folder", columns={"group": "none"}) is None
    for setting, message in (("name part 7", "matches no file name"), ("(person", "no regular expression")):
        with pytest.raises(UserError, match=f"data.columns.group: .*{message}"):
            groups_of(root, "folder", columns={"group": setting})


def test_subfolders_that_occur_in_every_given_split_leave_those_whole(tmp_path):
    splits = ["train", "train", "val", "test"]
    root = write_people(tmp_path / "in", lambda kind, row: f"{splits[row % 4]}/{kind % 2}/kind {kind}/{row}.png")
    data = prepared(tmp_path / "out", "folder", root)
    assert (len(data.train), len(data.val), len(data.test), data.test.details.groups) == (60, 30, 30, None)
    assert "'subfolder 1' with images of another of your splits" in data.warnings[0]


def test_a_column_of_three_cohorts_gives_way_to_the_subjects_and_is_not_guessed_alone(table):
    cohorts = {"Group": of_owner(["Demented", "Converted", "Nondemented"] * 20)}
    for subjects in ({"Subject ID": GROUPS["lesion_id"]}, {"Fall": GROUPS["Fall"]}):
        assert groups_of(table(cohorts | subjects)) == OWNER.tolist()
    with pytest.raises(UserError, match=r"'Group' has only the values 'converted', .*data.columns.group"):
        groups_of(table(cohorts))
    assert len(set(groups_of(table(cohorts), columns={"group": "Group"}))) == 3
    assert groups_of(table(cohorts | {"split": np.where(ROW < 120, "train", "test")})) is None


def test_a_column_called_group_is_weighed_against_the_patients(table):
    assert groups_of(table({"group_id": OWNER % 3, "lesion_id": GROUPS["lesion_id"]})) == OWNER.tolist()
    assert groups_of(table({"group": OWNER // 2, "patient": OWNER})) == (OWNER // 2).tolist()
    assert groups_of(table({"group": OWNER, "patient": OWNER // 2})) == (OWNER // 2).tolist()
    with pytest.raises(UserError, match="'group' and 'patient_id' could each be the group"):
        groups_of(table({"group": ROW % 10, "patient_id": OWNER}))
