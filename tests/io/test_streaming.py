import weakref

import dask.array as da
import numpy as np

from unblur.io.codecs.zarr.streaming import store_in_order


def test_store_in_order_runs_each_tile_once_and_holds_few():
    references, live_counts = [], []

    def process_tile(tile):
        result = tile + 1
        references.append(weakref.ref(result))
        live_counts.append(sum(reference() is not None for reference in references))
        return result

    values = np.arange(12 * 160.0).reshape(12, 160)
    tiles = da.from_array(values, 4).map_blocks(process_tile, meta=values[:0, :0])
    target = np.zeros_like(values)
    store_in_order(tiles.rechunk(6), target, 2)
    np.testing.assert_array_equal(target, values + 1)
    assert len(references) == 3 * 40
    assert max(live_counts) <= 3 * 3
