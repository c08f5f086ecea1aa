import threading

import pytest

from cumulo.core.concurrency import map_ordered


def test_results_keep_input_order_with_bounded_read_ahead():
    consumed = []
    items = (consumed.append(item) or item for item in range(50))
    for index, result in enumerate(map_ordered(str, items, 3)):
        assert result == str(index)
        assert len(consumed) <= index + 4


def test_single_item_runs_on_calling_thread():
    assert list(map_ordered(lambda _: threading.current_thread(), [0], 2)) == [threading.current_thread()]


def test_nested_and_chained_calls_finish():
    sums = map_ordered(lambda count: sum(map_ordered(abs, range(count), 1)), range(5), 1)
    assert list(map_ordered(str, sums, 1)) == ["0", "0", "1", "3", "6"]


def test_exception_propagates_and_stops_later_items():
    started = []
    with pytest.raises(ZeroDivisionError):
        list(map_ordered(lambda item: started.append(item) or 1 / item, range(100), 2))
    assert len(started) <= 3
