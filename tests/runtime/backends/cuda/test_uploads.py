"""Which uploads go through a staging buffer."""


def test_a_large_pinned_source_is_uploaded_directly_and_is_free_on_return(on_either):
    script = """
        from inbounds.runtime.backends.cuda.queue import CudaQueue

        sources, real = [], CudaQueue.copy

        def copy(queue, kind, destination, source, nbytes):
            sources.extend([source] * (kind == "upload"))
            real(queue, kind, destination, source, nbytes)

        def into(out):
            return lambda source: ib.copy(out, source) or out

        CudaQueue.copy = copy
        busy, pinned = ib.zeros(1, np.uint8, "cuda"), ib.pinned(1 << 18, np.int32)
        for source, upload, is_direct in (
            (pinned, lambda source: ib.to_device(source, "cuda"), True),
            (pinned[1:], into(ib.empty(len(pinned) - 1, np.int32, "cuda")), True),
            (pinned[:99], into(ib.empty(99, np.int32, "cuda")), False),
            (pinned[::2], lambda source: ib.to_device(source, "cuda"), False),
        ):
            source[:] = expected = np.arange(len(source))
            if not cuda:
                stall(busy)
            sources.clear()
            result = upload(source)
            source[:] = -1
            assert (sources == [source.ctypes.data]) == is_direct
            assert np.array_equal(result.numpy(), expected)
    """
    on_either(script, is_lazy=True)
