from tests.support.pictures import write_classes
from tests.support.preparing import file_list, prepared


def test_the_seed_decides_and_one_more_image_moves_few(tmp_path):
    def splits(**more):
        prepared(tmp_path / "out", "folder", tmp_path / "in", **more)
        return {(row["file"], row["split"]) for row in file_list(tmp_path / "out")}

    write_classes(tmp_path / "in", {"a": 30, "b": 30})
    first = splits()
    assert splits() == first and len(first - splits(seed=1)) > 15
    write_classes(tmp_path / "in/a", {"new": 1}, first_seed=99)
    assert len(first - splits()) <= 2
