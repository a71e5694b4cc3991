from benchmarks import against_commit


def test_an_earlier_library_is_timed_though_it_lacks_what_the_pipeline_imports(tmp_path):
    (tmp_path / "capsmodels").mkdir()
    (tmp_path / "capsmodels/__init__.py").write_text("AGE = 'earlier'")
    report = "__import__('capsmodels').AGE, __import__('torch').get_num_threads()"
    with against_commit._side(str(tmp_path)) as side:
        assert side.submit(eval, report).result() == ("earlier", 1)
