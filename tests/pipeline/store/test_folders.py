import json
import random

import pytest

from capsmodels.errors import UserError
from pipeline.cluster.writer import StoreWriter
from pipeline.records import RECORDS_FILE, read_records
from pipeline.store.folders import DamagedFileError, Locks, State, TrialStore, read_sealed, write_sealed
from tests.support.trials import a_trial, history_of, stored


@pytest.fixture
def store(tmp_path):
    return TrialStore(tmp_path)


def test_no_truncated_or_garbled_file_is_taken_as_good(tmp_path):
    path, dice = tmp_path / "file", random.Random(0)
    write_sealed(path, b"two\nlines")
    whole = path.read_bytes()
    damaged = [whole[:length] for length in range(len(whole))]
    damaged += [whole[:at] + bytes([dice.randrange(256)]) + whole[at + 1 :] for at in range(len(whole))]
    for content in damaged:
        path.write_bytes(content)
        try:
            assert read_sealed(path) == b"two\nlines"
        except UserError as error:
            assert str(path) in str(error)


def test_newer_formats_are_refused_by_name_and_kept(tmp_path, store):
    folder = stored(store, a_trial(), 3)
    result = folder.path / "result"
    result.write_bytes(result.read_bytes().replace(b'"format_version": 1', b'"format_version": 2'))
    with pytest.raises(UserError, match="format version 2"):
        folder.verified_result(pytest.fail)
    assert result.exists()
    (tmp_path / RECORDS_FILE).write_text(json.dumps({"format_version": 5}))
    with pytest.raises(UserError, match="format version 5"):
        read_records(tmp_path)


def test_states(store):
    assert store[a_trial().key].state == State.NEW
    folder = stored(store, a_trial(), 2)
    assert (folder.state, folder.history) == (State.INTERRUPTED, history_of(2))
    folder.end(State.STOPPED, "weak")
    assert folder.state == State.STOPPED and folder.verified_result(pytest.fail) is None
    folder.begin()
    assert folder.state == State.INTERRUPTED
    stored(store, a_trial(), 3)
    assert (folder.state, folder.history, folder.load_checkpoint()) == (State.FINISHED, history_of(3), None)
    assert list(store) == [a_trial().key]


@pytest.mark.parametrize(
    ("names", "survives"),
    [
        (["result"], True),
        (["result.spare"], True),
        (["result", "result.spare"], False),
        (["weights.safetensors"], False),
    ],
)
def test_damage_to_a_finished_trial_is_mended_or_it_runs_again(store, names, survives):
    folder, notices = stored(store, a_trial(), 3), []
    for name in names:
        (folder.path / name).write_bytes((folder.path / name).read_bytes()[:-1])
    assert (folder.verified_result(notices.append) is not None) == survives
    assert (folder.state == State.FINISHED) == survives
    assert names == ["result.spare"] or f"{names[0]} is truncated or damaged" in notices[0]


def test_a_truncated_checkpoint_is_not_loaded(store):
    folder = stored(store, a_trial(), 2)
    (folder.path / "checkpoint").write_bytes((folder.path / "checkpoint").read_bytes()[:-1])
    with pytest.raises(DamagedFileError):
        folder.load_checkpoint()


def test_a_retry_does_not_train_a_trial_that_finished_as_its_worker_died(store):
    stored(store, a_trial(), 2)
    assert StoreWriter(store.root).start(a_trial().key, "here") == (False, b"checkpoint")
    stored(store, a_trial(), 3)
    assert StoreWriter(store.root).start(a_trial().key, "here") == (True, None)


def test_jobs_are_locked_one_by_one(store):
    with Locks(store) as first, Locks(store) as second:
        assert first.claim("a") and second.claim("b") and not second.claim("a")
        assert (first.announce(["train"]), second.announce(["sweep"])) == ([], ["train"])
        first.release("a")
        assert second.claim("a")
    with store.active_stages() as active:
        assert active == [] and not store.is_locked("a")
