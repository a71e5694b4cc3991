"""Tables that are not `path,label`: bare ids, one column a class, one table a split, and pixels in the table."""

import csv
import io
import re

import numpy as np
import pytest

from capsmodels.errors import UserError
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from tests.support.pictures import picture, save
from tests.support.preparing import prepared

KINDS = ["bar", "box", "disc"]
NUMBERS = range(12)
LABELS = [KINDS[n % 3] for n in NUMBERS]
GREY = np.random.default_rng(0).integers(0, 256, (12, 1, 5, 5), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (12, 3, 4, 4), dtype=np.uint8)


@pytest.fixture(params=[(",", "utf-8"), (";", "cp1252"), ("\t", "utf-16")], ids=["plain", "European", "Unicode text"])
def write(request, tmp_path):
    """As a program writes a table, and as spreadsheets save it."""
    delimiter, encoding = request.param

    def table(name, header, rows):
        text = io.StringIO()
        if delimiter == ";":
            rows = [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows]
            rows = [["Données d'été"], [], header, *rows, [""] * len(header)]
        csv.writer(text, delimiter=delimiter).writerows(rows if delimiter == ";" else [header, *rows])
        (tmp_path / name).write_bytes(text.getvalue().encode(encoding))
        return tmp_path / name

    return table


def images(root, pattern, numbers=NUMBERS):
    return [str(save(picture(n, (8, 8)), root / pattern.format(n))) for n in numbers]


def read(path, **settings):
    source = load_source(DataSettings(name="csv", path=str(path), **settings))
    assert source.problems == []
    return source


def labels_of(source):
    return [source.class_names[label] for label in source.labels]


@pytest.mark.parametrize(
    ("file", "cell"),
    [
        ("train/a{:05x}.jpg", "a{:05x}"),
        ("{}.PNG", "{}"),
        ("images/part/{}.png", "{}.png"),
        ("images/{:05}.png", "{}"),
        ("images/{}.png", "{}.0"),
        ("scans/1.2.{}.png", "1.2.{}"),
        ("all/Scans/{}.png", "scans\\{}"),
    ],
)
def test_ids_find_their_files(file, cell, write, tmp_path):
    files = images(tmp_path, file)
    table = write("labels.csv", ["id", "breed"], [[cell.format(n), LABELS[n]] for n in NUMBERS])
    source = read(table, columns={"label": "breed"})
    assert (source.images, labels_of(source)) == (files, LABELS)


def test_two_files_for_one_id_are_refused_until_the_folder_is_named(write, tmp_path):
    files = images(tmp_path, "images/{}.jpg")
    images(tmp_path, "train_masks/{}.png", [4])
    (tmp_path / "link").symlink_to(tmp_path / "images")
    table = write("labels.csv", ["image_id", "label"], list(enumerate(LABELS)))
    with pytest.raises(UserError, match=r"1 problem\n  line \d: '4' could be .*4\.jpg' or .*4\.png'"):
        read(table)
    assert read(table, image_folder="images").images == files


def test_a_missing_file_is_not_replaced_by_one_of_the_same_name(write, tmp_path):
    images(tmp_path, "{}.png", range(11))
    images(tmp_path, "masks/{}.png")
    table = write("labels.csv", ["path", "label"], [[f"{n}.png", LABELS[n]] for n in NUMBERS])
    with pytest.raises(UserError, match=r"11\.png: no such file"):
        prepared(tmp_path / "out", "csv", table)


def test_many_missing_files_give_one_line(write, tmp_path):
    with pytest.raises(UserError, match=r"300 problems\n  300 times, such as [^\n]*: no such file\nRepair[^\n]*$"):
        prepared(tmp_path / "out", "csv", write("t.csv", ["id", "label"], [[n, n % 2] for n in range(300)]))


@pytest.mark.parametrize("marks", [(0, 1), (0.0, 1.0), ("FALSE", "TRUE"), ("", 1), ("0.00e+00", "1.00e+00")])
def test_one_column_a_class(marks, write, tmp_path):
    images(tmp_path, "{}.png")
    rows = [[f"{n}.png", *(marks[n % 3 == kind] for kind in range(4)), 40 + n] for n in NUMBERS]
    source = read(write("truth.csv", ["image", *KINDS, "unknown", "age"], rows))
    assert (labels_of(source), source.class_names, list(source.columns)) == (LABELS, KINDS, ["age"])


def test_two_ones_in_a_row_are_refused_until_the_classes_are_named(write, tmp_path):
    images(tmp_path, "{}.png")
    rows = [[f"{n}.png", *(int(n % 3 == kind) for kind in range(3)), int(n == 1)] for n in NUMBERS]
    table = write("truth.csv", ["image", *KINDS, "smoker"], rows)
    with pytest.raises(UserError, match=r"line [35]: 'box' and 'smoker' are marked"):
        prepared(tmp_path / "out", "csv", table)
    source = read(table, columns={"label": KINDS})
    assert (labels_of(source), source.columns["smoker"][:3]) == (LABELS, ["0", "1", "0"])
    with pytest.raises(UserError, match="none of the classes is marked"):
        prepared(tmp_path / "out", "csv", table, columns={"label": KINDS[:2]})


def test_a_bad_cell_among_the_classes_is_named(write, tmp_path):
    images(tmp_path, "{}.png")
    rows = [[f"{n}.png", *(int(n % 3 == kind) for kind in range(3))] for n in NUMBERS] + [["0.png", "n/a", 0, 0]]
    with pytest.raises(UserError, match=r"1 problem\n  line 1\d: the column 'bar' holds neither 0 nor 1"):
        prepared(tmp_path / "out", "csv", write("truth.csv", ["image", *KINDS], rows))


@pytest.mark.parametrize("names", [("train", "test"), ("Training_set", "Testing_set"), ("x-trainLabels", "x-test")])
def test_one_table_a_split(names, write, tmp_path):
    files = images(tmp_path, "train/{}.png") + images(tmp_path, "test/{}.png", range(3))
    write(f"{names[0]}.csv", ["id", "label", "site"], [[n, LABELS[n], "A"] for n in NUMBERS])
    write(f"{names[1]}.csv", ["label", "id"], [[LABELS[n], n] for n in range(3)])
    write("sample_submission.csv", ["id"], [])
    source = read(tmp_path)
    assert (source.images, source.splits.tolist(), source.folder) == (files, [0] * 12 + [2] * 3, tmp_path)
    assert source.columns == {"site": ["A"] * 12 + [""] * 3} and "sample_submission" in source.warnings[0]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        (
            ["id", "label", "patient"],
            [0, "bar", "new"],
            r"test.csv, line \d: .* another label, split or group on train",
        ),
        (["id", "label", "patient"], [12, "bar", "P3"], r"'p3' is in train \(train.csv, line \d\) and test"),
        (["id", "label"], [12, "bar"], r"test.csv, line \d: no group in 'patient'"),
        (["id", "patient"], [12, "new"], "If it has no labels, set data.path to the training table"),
    ],
)
def test_tables_that_disagree(header, row, message, write, tmp_path):
    images(tmp_path, "{}.png", range(13))
    write("train.csv", ["id", "label", "patient"], [[n, LABELS[n], f"P{n}"] for n in NUMBERS])
    write("test.csv", header, [row])
    with pytest.raises(UserError, match=message):
        prepared(tmp_path / "out", "csv", tmp_path)


def flat(n):
    return GREY[n].ravel().tolist()


AS_SORTED_TEXT = sorted(range(25), key=str)
PIXEL_FORMS = {
    "one cell": (["pixels"], lambda n: [" ".join(map(str, flat(n)))]),
    "a list": (["Image"], lambda n: [str(flat(n))]),
    "columns": ([f"pixel{at}" for at in range(25)], flat),
    "rows and columns": ([f"{y}x{x}" for y in range(1, 6) for x in range(1, 6)], flat),
    "bare numbers": (list(range(25)), flat),
    "sorted as text": ([f"px_{at}" for at in AS_SORTED_TEXT], lambda n: [flat(n)[at] for at in AS_SORTED_TEXT]),
    "from 0 to 1": ([f"pixel{at}" for at in range(25)], lambda n: [round(level / 255, 4) for level in flat(n)]),
}


@pytest.mark.parametrize("form", PIXEL_FORMS)
def test_pixels_in_the_table(form, write, capsys):
    header, cells = PIXEL_FORMS[form]
    source = read(write("t.csv", ["id", *header, "label"], [[n, *cells(n), LABELS[n]] for n in NUMBERS]))
    assert np.array_equal(source.images, GREY) and labels_of(source) == LABELS and list(source.columns) == ["id"]
    assert re.search(r"t.csv: pixels of 1×5×5 from (25 columns|column '\w+'); label from", capsys.readouterr().out)


def test_the_order_of_colours_must_be_given(write):
    for shape, stored in (([3, 4, 4], COLOUR), ([4, 4, 3], COLOUR.transpose(0, 2, 3, 1))):
        table = write("t.csv", ["label", "pixels"], [[LABELS[n], " ".join(map(str, stored[n].flat))] for n in NUMBERS])
        assert np.array_equal(read(table, pixel_shape=shape).images, COLOUR)
    with pytest.raises(UserError, match=r"data.pixel_shape to \[4, 4, 3\] .* or \[3, 4, 4\]"):
        read(table)


@pytest.mark.parametrize(
    ("last", "message"),
    [("", r"line \d+: 24 pixels"), ("x", "not a number"), ("nan", "run from nan")],
)
def test_damaged_pixels(last, message, write, tmp_path):
    rows = [[LABELS[n], " ".join(map(str, flat(n)))] for n in NUMBERS] + [["bar", "0 " * 24 + last]]
    with pytest.raises(UserError, match=message):
        prepared(tmp_path / "out", "csv", write("t.csv", ["label", "pixels"], rows))


def labelled(tmp_path, labels, **settings):
    rows = [[" ".join(map(str, flat(n))), labels[n % len(labels)]] for n in NUMBERS]
    (table := tmp_path / "t.csv").write_text("\n".join(["pixels\tlabel", *map("\t".join, rows)]))
    return prepared(tmp_path / "out", "csv", table, **settings)


@pytest.mark.parametrize(
    "labels",
    [
        ["Effusion", "Mass", "Effusion|Mass"],
        ["cat", "Dog", "dog, cat"],
        ["scab", "rust", "scab rust"],
        ["1", "2", "1;2"],
        ["['cat']", "['dog']", "['cat', 'dog']"],
        ["a|b", "b|c", "a|c"],
    ],
)
def test_several_labels_in_a_cell_are_refused(labels, tmp_path):
    with pytest.raises(UserError, match=r"line 4: .* holds several labels"):
        labelled(tmp_path, labels)


def test_a_name_is_one_class_if_its_parts_are_none_or_if_the_user_says_so(tmp_path):
    for labels in (["Shirt", "T-shirt/top", "Trouser"], ["3+3", "3+4", "4+3"], ["dog", "hot dog", "hot pot"]):
        assert labelled(tmp_path, labels).class_names == labels
    assert labelled(tmp_path, ["a", "a+b", "b"], class_names={"a+b": "both"}).class_names == ["a", "both", "b"]


@pytest.mark.parametrize(
    "cell",
    [
        "/data/upload/my scans/{}/{}.png",
        "C:\\Users\\x\\my scans\\{}\\{}.png",
        "s3://bucket/my%20scans/{}/{}.png",
        "../input/elsewhere/{}/{}.png",
    ],
)
def test_another_machines_paths_are_found_by_their_ends(cell, write, tmp_path):
    files = [str(save(picture(n, (8, 8)), tmp_path / f"my scans/{LABELS[n]}/{n // 3}.png")) for n in NUMBERS]
    rows = [[cell.format(LABELS[n], n // 3), LABELS[n]] for n in NUMBERS]
    assert read(write("t.csv", ["image", "label"], rows)).images == files


def test_an_end_that_is_not_unique_or_is_another_images_is_refused(tmp_path):
    def run(*cells):
        (tmp_path / "t.csv").write_text("image,label\n" + "".join(f"{cell},{n}\n" for n, cell in enumerate(cells)))
        return prepared(tmp_path / "out", "csv", tmp_path / "t.csv")

    images(tmp_path, "cat/{}.png", [1, 2])
    images(tmp_path, "dog/{}.png", [1])
    with pytest.raises(UserError, match=r"'/data/1.png' could be .*cat/1.png' or .*dog/1.png'"):
        run("/data/1.png", "/data/2.png")
    with pytest.raises(UserError, match=r"/data/dog/2\.png: no such file"):
        run("/data/dog/1.png", "/data/dog/2.png")
    with pytest.raises(UserError, match=r"/a/2\.png and /b/2\.png: each could be"):
        run("/a/2.png", "/b/2.png")
