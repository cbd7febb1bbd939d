"""GPU arrays that go to other libraries through DLPack, and theirs that come to us."""

CAPSULES = """
    def name_of(capsule):
        return repr(capsule).split('"')[1]

    class Exported:
        def __init__(self, array, device=(2, 0), **options):
            self.capsule, self.device = array.__dlpack__(**options), device

        def __dlpack_device__(self):
            return self.device

        def __dlpack__(self, **_):
            return self.capsule

    has_versions = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    values = np.arange(12, dtype=np.int32).reshape(3, 4)
    a = ib.to_device(values, "cuda")
"""


def test_an_export_has_the_version_and_the_device_that_were_asked_for(on_either):
    script = """
        for version in None, (0, 8), (1, 0), (1, 3), (2, 0):
            exported = Exported(a[1:, ::2], max_version=version, dl_device=(2, 0), copy=False)
            is_versioned = has_versions and version is not None and version >= (1, 0)
            assert name_of(exported.capsule) == "dltensor" + "_versioned" * is_versioned
            assert ib.array_info(exported) == ib.array_info(a[1:, ::2])
        ib.copy(Exported(a[0], max_version=(1, 0)), np.full(4, 7, np.int32))
        assert a.numpy()[0].tolist() == [7] * 4

        for device in (2, 1), (4, 0):
            assert "exported only" in raised(BufferError, lambda: a.__dlpack__(dl_device=device))
        raised(ValueError, lambda: a.__dlpack__(stream=-2))
        raised(TypeError, lambda: a.__dlpack__(stream=1.0))
    """
    on_either(CAPSULES, script)


def test_an_export_copies_when_it_is_told_to_or_must(on_either):
    script = """
        writer, consumer = ib.Stream(), ib.Stream()
        with writer:
            stall(a[0])
            ib.copy(a, values + 1)
        copied = Exported(a, max_version=(1, 0), copy=True, stream=consumer.handle)
        on_host = Exported(a, (1, 0), max_version=(1, 0), dl_device=(1, 0))
        ib.copy(a, values)
        with consumer:
            assert (ib.to_device(copied, "cpu") == values + 1).all()
        assert (ib.to_device(on_host, "cpu") == values + 1).all()
        if has_versions:
            assert "only as a copy" in raised(ValueError, ib.copy, copied, values)
            assert "only as a copy" in raised(ValueError, ib.copy, on_host, values)
            assert (np.from_dlpack(a, device="cpu") == values).all()
        assert "without a copy" in raised(BufferError, lambda: a.__dlpack__(dl_device=(1, 0), copy=False))
        raised(ValueError, lambda: a.__dlpack__(dl_device=(1, 0), stream=1))
    """
    on_either(CAPSULES, script, is_lazy=True)


def test_an_unsound_cuda_array_interface_is_refused(on_either):
    script = """
        a = ib.zeros(4, np.int32, "cuda")
        for cause, fields in {
            "null": {"data": (0, False)},
            "not in any memory": {"data": (4096, False)},
            "negative": {"shape": (-4,)},
            "over 2**63": {"shape": (1 << 64,)},
            "address space": {"strides": (1 << 62,)},
            "differ in length": {"strides": (4, 4)},
        }.items():
            foreign = Foreign(a, None)
            foreign.__cuda_array_interface__ |= fields
            assert cause in raised(ib.LaunchError, poke.forall(1), foreign, 0)
    """
    on_either(script)


def test_a_cupy_array_stays_within_its_allocation(on_mock):
    """CuPy is imitated, by the attributes that its documentation lists."""
    script = """
        from types import ModuleType, SimpleNamespace as Record

        class ndarray:
            def __init__(self, memory, offset):
                self.shape, self.strides, self.dtype = (4,), (4,), np.dtype(np.int32)
                self.data, self.device = Record(ptr=start + offset, mem=memory, device_id=0), Record(id=0)

        class UnownedMemory(Record):
            pass

        cupy = sys.modules["cupy"] = ModuleType("cupy")
        cupy.ndarray, cupy.cuda = ndarray, Record(get_current_stream=lambda _: Record(ptr=0))
        ours = ib.zeros(8, np.int32, "cuda")
        start = ours.__cuda_array_interface__["data"][0]
        memory = Record(ptr=start, size=32)
        for _ in range(3):
            poke.forall(1)(ndarray(memory, 16), 0)
            assert cuda.launches[-1].words[:3] == [start + 16, 4, 4]
            assert "bytes 20 to 36 of its" in raised(ib.LaunchError, poke.forall(1), ndarray(memory, 20), 0)
        poke.forall(1)(ndarray(UnownedMemory(ptr=start, size=0), 0), 0)
        with ib.graph() as graph:
            poke.forall(1)(ndarray(memory, 0), 0)
        graph.launch().sync()
        memory.ptr = 0  # as `PooledMemory.free` does
        assert "freed" in raised(ib.LaunchError, poke.forall(1), ndarray(memory, 0), 0)
        assert "freed" in raised(ib.LaunchError, graph.launch().sync)
    """
    on_mock(script)
