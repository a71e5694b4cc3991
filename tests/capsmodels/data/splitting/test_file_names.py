import hashlib
import uuid

import numpy as np
import pytest

from capsmodels.data.splitting.file_names import likeliest_parts, variant_of
from capsmodels.data.splitting.groups import number_groups

ROW = np.arange(160)
OWNER, BY_OWNER, BY_ROW = ROW // 4, ROW // 80, ROW % 2
BREEDS = ["pug", "beagle", "boxer", "collie", "husky", "corgi", "akita", "saluki", "vizsla", "borzoi"]

GROUPS = {
    "named one way in each class": (
        lambda o, r: f"person{o}_virus_{r}" if o < 20 else f"IM-{o:04}-{r % 4:04}",
        BY_OWNER,
    ),
    "after a kind and a year": (
        lambda o, r: f"SOB_{'BM'[o // 20]}_A-14-{2200 + o}AB-{[40, 100][r % 2]}-{r % 4}",
        BY_OWNER,
    ),
    "numbered parts": (lambda o, r: f"{o}_{r % 4}", BY_OWNER),
    "with both labels": (lambda o, r: f"{10253 + o}_idx5_x{r % 4}01_y{r}_class{r % 2}", BY_ROW),
    "a code": (lambda o, r: f"C{o}P{o + 9}ThinF_IMG_20150918_cell_{r}", BY_ROW),
    "an individual at the end": (lambda o, r: f"{r % 10}_slice{r}_patient_{o}", BY_ROW),
    "last, and with one label": (lambda o, r: f"{['left', 'right', 'top', 'side'][r % 4]} ({o})", BY_OWNER),
    "after a slice": (lambda o, r: f"slice{r % 16}_vol{o}", BY_OWNER),
    "with and without a prefix": (lambda o, r: f"aug_{r % 4}_img{o}" if r % 4 else f"img{o}", BY_OWNER),
    "after a day": (lambda o, r: f"202301{r % 12:02}_ID{o}", BY_OWNER),
    "a slide with letters": (lambda o, r: f"slide{'ABCDEFGH'[o % 8]}{'ABCDE'[o // 8]}_x{r % 16}_y{r}", BY_ROW),
    "glued to a scan's number": (lambda o, r: f"P{o:03}S{r % 4:02}", BY_OWNER),
    "glued to a letter": (lambda o, r: f"{o:03}{'abcd'[r % 4]}", BY_OWNER),
}
NO_GROUPS = {
    "a counter": lambda r: f"{r}",
    "a counter in each class": lambda r: f"img_{r % 80:03}",
    "the class and a counter": lambda r: f"n0144076{r // 80}_{r}",
    "kinds and their counters": lambda r: f"{BREEDS[r // 16]}_{r % 16}",
    "one day for most": lambda r: f"IMG_201509{r % 16 + 1 if r % 80 < 32 else 30:02}_{r}",
    "hashes": lambda r: hashlib.md5(bytes([r])).hexdigest(),
    "UUIDs": lambda r: uuid.uuid5(uuid.NAMESPACE_OID, str(r)),
    "Roboflow's variants": lambda r: f"scan{r // 2}_jpg.rf.{r:032x}",
}


@pytest.mark.parametrize("form", GROUPS)
def test_a_part_that_behaves_as_a_group_is_one(form):
    name_of, labels = GROUPS[form]
    cells = likeliest_parts([f"data/{name_of(owner, row)}.png" for row, owner in enumerate(OWNER)], labels)
    assert number_groups(cells).tolist() == OWNER.tolist()


@pytest.mark.parametrize("form", NO_GROUPS)
def test_counters_and_kinds_are_none(form):
    assert likeliest_parts([f"data/{NO_GROUPS[form](row)}.png" for row in ROW], BY_OWNER) is None


def test_a_variant_is_named_after_its_picture():
    assert variant_of(f"a/Scan 7_JPG.rf.{'0f' * 16}.jpg") == variant_of(f"b/scan 7_jpg.rf.{'1e' * 16}.jpg") == "scan 7"
    assert variant_of("scan.rf.png") == ""


def test_a_class_of_two_patients_leaves_the_groups_of_the_others():
    files, labels, heard = [f"patient{owner}_{row}.png" for row, owner in enumerate(OWNER)], ROW // 76, []
    assert number_groups(likeliest_parts(files, labels)).tolist() == OWNER.tolist()
    cells = likeliest_parts(files, labels, has_splits=True, notify=heard.append)
    assert all(cells[:152]) and not any(cells[152:]) and "patient38_152.png" in heard[0]
