import threading

import pytest

from polars_outliers.kernels.sources import pool


def test_results_keep_their_order_when_tasks_nest():
    found = pool.run(lambda i: pool.run(lambda j: i * j, range(5)), range(40))
    assert found == [[i * j for j in range(5)] for i in range(40)]


@pytest.mark.parametrize("bad", [0, 1, 39])
def test_an_error_reaches_the_caller_and_the_pool_goes_on(bad):
    with pytest.raises(ZeroDivisionError):
        pool.run(lambda i: 1 / (i - bad), range(40))
    assert pool.run(abs, [-1, -2]) == [1, 2]


def test_alone_keeps_work_on_the_callers_thread():
    threads = pool.alone(lambda: pool.run(lambda _: threading.get_ident(), range(200)))
    assert set(threads) == {threading.get_ident()}
