"""What import-linter cannot see: the tests, which are no package, and the files of a new project."""

from capsmodels.cli.template import project_files
from pipeline.store.imports import imported_files
from tests.support.project import REPOSITORY


def test_the_librarys_tests_import_no_pipeline():
    unread = [path.relative_to(REPOSITORY).as_posix() for path in (REPOSITORY / "tests/capsmodels").rglob("*.py")]
    importers = dict.fromkeys(unread, "")
    while unread:
        importer = unread.pop()
        for name in imported_files(importer, (REPOSITORY / importer).read_bytes()):
            assert not name.startswith("pipeline"), f"{importer}, for {importers[importer]}"
            if name.startswith(("tests/", "tools/")) and name not in importers and (REPOSITORY / name).is_file():
                importers[name] = importer
                unread.append(name)
    assert "tests/support/bars.py" in importers


def test_a_new_project_is_small():
    assert len(project_files()) <= 30 and "studies/smoke.yaml" in project_files()
