"""Launches of kernels that have a producer: their grids, tensor maps, faults and graphs."""

import pytest

HOPPER = {
    "compute_capability_major": 9,
    "multiprocessor_count": 5,
    "max_shared_memory_per_block_optin": 227 << 10,
    "max_shared_memory_per_multiprocessor": 228 << 10,
}
KERNELS = """
    from pipelines import kernels
    from pipelines.kernels import exact, integers

    def there(array):
        return ib.to_device(array, "cuda")

    def address(array):
        return array.__cuda_array_interface__["data"][0]
    """


def test_the_grid_the_tensor_maps_and_the_faults(on_mock):
    on_mock(
        KERNELS,
        """
        def maps(words):
            "The kernel's parameter for all maps is one word here, with the number of the first."
            return cuda.tensor_maps[words[-3] :][:3]

        a, b = there(integers(128 * 999, 40)), there(integers(16, 40))
        out, multiply = ib.empty((len(a), 16), "f4", "cuda"), kernels.matmul.tiled(256)
        for blocks in 1, 3, 3, 3, 999:  # The repeats take the launch fast path.
            multiply(ib.partition(out[: 128 * blocks], (128, 16)), a, b)
            launch = cuda.launches[-1]
            resident = (228 << 10) // launch.shared_bytes * 5 // 2 * 2
            assert launch.grid == (min(blocks + 1, resident), 1, 1) and launch.block == (384, 1, 1), launch
            assert launch.words[-6:-3] == [blocks, 1, 1]
            assert maps(launch.words) == [
                (address(a), [40, len(a)], [80], [16, 64]),
                (address(b), [40, 16], [80], [16, 8]),
                (address(out), [16, 128 * blocks], [64], [16, 16]),
            ]
        assert len(cuda.tensor_maps) == 9

        with ib.graph("cuda") as graph:
            multiply(ib.partition(out[:384], (128, 16)), a, b)
        graph.launch().sync()
        graph.launches[0].update(a=a[8:])
        graph.launch().sync()
        recorded = [each for each in cuda.objects.values() if isinstance(each, mock_driver.Graph)][-1]
        assert maps(recorded.actions[0].words)[0] == (address(a) + 8 * 80, [40, len(a) - 8], [80], [16, 64])
        assert cuda.called()["cuGraphCreate"] == 1
        graph.launches[0].update(b=there(integers(16, 23)))  # This code has no clusters.
        graph.launch().sync()
        assert cuda.called()["cuGraphCreate"] == 2

        @ib.kernel
        def chatty(out, a, b, start):
            out.store(kernels.product(a[start:], b, 64, ib.block_id(), 0))
            print(start)

        # The launch's block 2 is in the kernel's block 2 + 5 when its thread 7 fails a check.
        cuda.planted = 0, 2, 5 * 128 + 7, -1, 0, 0, 0
        message = raised(ib.BoundsError, chatty.tiled(128), ib.partition(out[:640], (64, 16)), a, b, -1)
        assert "block 7, thread 7" in message and cuda.launches[-1].block == (160, 1, 1), message
        clipped = address(a), [40, 2**30, len(a) + 1, 2**30 + 1], [80, 80, 2**34 - 80], [16, 64, 1, 1]
        assert maps(cuda.launches[-1].words)[0] == clipped
        count = len(cuda.tensor_maps)
        chatty.tiled(128)(ib.partition(out[:640], (64, 16)), a[:0], b, 0)
        assert cuda.launches[-1].block == (160, 1, 1)
        assert [each[1] for each in cuda.tensor_maps[count:]] == [[40, 16]]  # An empty array has no map.
        """,
        **HOPPER,
    )


@pytest.mark.gpu
def test_a_graph_replays_and_takes_other_arrays(on_gpu):
    on_gpu(
        KERNELS,
        """
        a, b, out = integers(128 * 401, 40), integers(16, 40), ib.empty((128 * 401, 16), "f4", "cuda")
        factors = there(a), there(b)
        with ib.graph("cuda") as graph:
            kernels.matmul.tiled(256)(ib.partition(out, (128, 16)), *factors)
        # Rows of 23 elements do not suit bulk copies, so that update changes the code.
        for seed, inner in enumerate([40, 40, 72, 23, 40]):
            if seed:
                a, b = integers(len(a), inner, seed=seed), integers(16, inner, seed=seed)
                graph.launches[0].update(a=there(a), b=there(b))
            for _ in range(2):
                graph.launch().sync()
                assert (out.numpy() == exact(a, b)).all(), inner
        """,
    )
