import unicodedata

import pytest

from capsmodels.errors import UserError
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from tests.support.garbling import garblings, truncations
from tests.support.pictures import picture, save
from tests.support.preparing import file_list, prepared

LABELS = ["007", "NA", "café"]
ROWS = [(f"img/é {number}.png", LABELS[number % 3], f"P{number // 6}") for number in range(30)]
CLEAN = "path,label,group\n" + "".join(",".join(row) + "\n" for row in ROWS)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    for seed, (path, _, _) in enumerate(ROWS):
        save(picture(seed), root / path)
    return root / "labels.csv"


@pytest.fixture
def run(table, tmp_path):
    def prepare(text, **settings):
        table.write_text(text, encoding="utf-8")
        return prepared(tmp_path, "csv", table, **settings)

    return prepare


def read(table, **settings):
    source = load_source(DataSettings(name="csv", path=str(table), **settings))
    assert source.problems == []
    labels = [source.class_names[label] for label in source.labels]
    return list(zip(source.images, labels, source.groups.tolist(), strict=True))


FORMS = {
    "semicolons": CLEAN.replace(",", ";").encode(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "Windows-1252": CLEAN.encode("cp1252"),
    "other headers": CLEAN.replace("path,label,group", "File Name,CLASS,Patient_ID").encode(),
    "title rows": ('Lesions, "final" export\n\n' + CLEAN.replace(",", ";")).encode(),
    "separator hint": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "blank rows": CLEAN.replace("P1\n", "P1\n\n,,\n").encode(),
    "backslashes": CLEAN.replace("img/", ".\\img\\").encode(),
    "paths in another case": CLEAN.replace("img/é", "IMG/É").encode(),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN).encode(),
    "spaces and quotes": ('"' + CLEAN.replace(",", ' ", "').replace("\n", '"\n"') + '"').encode(),
    "empty columns": ("," + CLEAN.replace("\n", ",,\n,")).encode(),
    "notes over two lines": CLEAN.replace("\n", ',"two\nlines"\n').encode(),
    "no last line end": CLEAN.rstrip().encode(),
    "end-of-file mark": CLEAN.encode("cp1252") + b"\x1a",
    "pasted twice": (CLEAN + CLEAN).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_tables_as_people_save_them(form, table):
    table.write_bytes(FORMS[form])
    assert read(table) == [(str(table.parent / path), label, int(group[1:])) for path, label, group in ROWS]


def test_the_folder_will_do_and_columns_can_be_named(table):
    table.write_text(CLEAN, encoding="utf-8")
    expected = read(table)
    table.write_text(CLEAN.replace("path,label,group", "Bild,Befund,Fall"), encoding="utf-8")
    assert read(table.parent, columns={"path": "bild", "label": "Befund", "group": "Fall"}) == expected


@pytest.mark.parametrize("seed", range(3))
def test_a_group_stays_in_one_split(seed, run, tmp_path):
    data = run(CLEAN, seed=seed)
    pairs = {(int(row["file"].split()[-1][:-4]) // 6, row["split"]) for row in file_list(tmp_path)}
    assert (len(pairs), len(data.train), len(data.val), len(data.test)) == (5, 18, 6, 6)
    assert data.class_names == ["007", "café", "NA"]


def test_a_split_column_is_obeyed(run, tmp_path):
    splits = ["Train", "train", "TRAIN", "validation", "test"]
    run("path,label,split\n" + "".join(f"{path},{label},{splits[int(group[1])]}\n" for path, label, group in ROWS))
    assert {row["file"] for row in file_list(tmp_path) if row["split"] == "val"} == {
        row["file"] for row in file_list(tmp_path) if row["file"].endswith(tuple(path for path, *_ in ROWS[18:24]))
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("path,label\n", "no rows"),
        (CLEAN.split("\n", 1)[1], "no header row.*Line 1 has: img/é 0.png, 007, P0"),
        ("file,class,category\n", "'class' and 'category' could each be the label"),
        (CLEAN + 'img/x.png,"NA,P1\nimg/y.png,NA,P1\n', "line 32: a quotation mark"),
        (CLEAN + "img/x.png,red, ripe,P1\n", "line 32: more cells than headers"),
        (CLEAN + "img/x.png,,P1\nimg/y.png,NA\n", "(?s)line 32: no label.*line 33: no group"),
        (CLEAN + "img/é 0.png,NA,P0\n", "line 32: .* another label, split or group on line 2"),
        (CLEAN + "img/x.png,NA,P1\nimg/y.png,NA,P1\n", r"(?s)x\.png: no such file.*y\.png: no such file"),
        (CLEAN.replace("group", "split"), "line 2: the split 'P0' is not one of train, val, test"),
        ("path,label,split,group\na.png,x,train,p\nb.png,x,test,P\n", r"'p' is in train \(line 2\) and test"),
        (CLEAN.replace("P2", "P0").replace("P3", "P0").replace("P4", "P0"), "too small to split: it has 2 groups"),
        ("path,label\n" + "x" * 2_000_000, "longer than the limit"),
    ],
    ids=range(13),
)
def test_refusals_name_the_cause(text, message, run):
    with pytest.raises(UserError, match=message):
        run(text)


@pytest.mark.parametrize(("name", "both"), [("7", "'007' and '7'"), ("Café", "'Café' and 'café'")])
def test_one_class_in_two_spellings_is_refused_unless_it_is_said_to_be_two(name, both, run):
    with pytest.raises(UserError, match=f"{both} look like one class"):
        run(CLEAN.replace("NA", name))
    assert len(run(CLEAN.replace("NA", name), class_names={name: name}).class_names) == 3
    assert run(CLEAN.replace("NA", "a").replace("café", "A")).class_names == ["007", "A", "a"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_damaged_tables_load_or_are_refused_by_name(encoding, table):
    content = CLEAN.encode(encoding)
    true_labels = {str(table.parent / path): label for path, label, _ in ROWS}
    cases = [(cut, 0) for cut in truncations(content)]
    cases += [(bad, 3) for bad in [*garblings(content), *garblings(content, alphabet=b'",;\t\n\\')]]
    for damaged, changed_cells in cases:
        table.write_bytes(damaged)
        try:
            source = load_source(DataSettings(name="csv", path=str(table)))
        except UserError as error:
            assert str(table) in str(error)
            continue
        found = zip(source.images, (source.class_names[label] for label in source.labels), strict=True)
        assert sum(true_labels.get(path, label) != label for path, label in found) <= changed_cells
