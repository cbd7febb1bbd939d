"""Small tables share an upload."""

import mock_driver
import numpy as np

from inbounds.batching.staging import Uploader


def test_deferred_tables_go_with_the_next_upload(tmp_path):
    source = """
    import numpy as np
    import inbounds as ib
    from inbounds.batching.staging import Uploader

    def uploads():
        return sum(count for name, count in cuda.called().items() if name.startswith("cuMemcpy"))

    tables = np.arange(6).reshape(2, 3), np.zeros(0, "u2"), np.arange(9, dtype="u1")[::2], np.ones(70)
    uploader = Uploader(ib.device("cuda"))
    first, second, before = uploader.defer(*tables[:2]), uploader.defer(tables[2]), uploads()
    last = uploader.upload(tables[3])
    copies = *uploader.resolve(first), *uploader.resolve(second), last
    assert uploads() == before + 1
    alone = uploader.defer(tables[0])
    copies += *uploader.resolve(alone), *uploader.resolve(alone)
    assert uploads() == before + 2
    for copy, table in zip(copies, (*tables, tables[0], tables[0]), strict=True):
        assert copy.dtype == table.dtype and np.array_equal(copy.numpy(), table)
    """
    mock_driver.run(tmp_path, source, is_lazy=True)


def test_on_the_host_only_deferred_tables_are_used_in_place():
    uploader, table = Uploader("cpu"), np.arange(5)
    deferred, copy = uploader.defer(table), uploader.upload(table)
    assert uploader.resolve(deferred)[0] is table
    assert np.array_equal(copy, table) and not np.shares_memory(copy, table)
