import itertools

from capsmodels.data.images.parallel import decode_all


def test_results_keep_their_order_and_little_is_read_ahead():
    endless = itertools.count()
    results = decode_all(lambda number: 2 * number, endless)
    assert list(itertools.islice(results, 1000)) == list(range(0, 2000, 2))
    results.close()
    assert next(endless) < 1400
