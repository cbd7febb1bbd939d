"""What a launch takes from a DLPack producer, and what it refuses."""

import ctypes

import numpy as np
import pytest

import inbounds as ib

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
VERSIONED, READ_ONLY, IS_COPIED = b"dltensor_versioned", 1, 2


class Managed(ctypes.Structure):
    """dlpack.h's DLManagedTensorVersioned."""

    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("major", "minor")),
        *((name, ctypes.c_uint64) for name in ("manager", "deleter", "flags", "data")),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim")),
        *((name, ctypes.c_uint8) for name in ("code", "bits")),
        ("lanes", ctypes.c_uint16),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("shape", "strides")),
        ("byte_offset", ctypes.c_uint64),
    )


class Producer:
    """Four floats, in a capsule with some of its fields changed."""

    def __init__(self, **fields):
        self.array, self.requests = np.arange(4, dtype=np.float32), []
        usual = {"major": 1, "data": self.array.ctypes.data, "device_type": 1, "ndim": 1, "shape": [4]}
        fields = usual | {"code": 2, "bits": 32, "lanes": 1} | fields
        for name, value in fields.items():
            fields[name] = (ctypes.c_int64 * len(value))(*value) if isinstance(value, list) else value
        self.managed = Managed(**fields)

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        self.requests.append(options)
        return new_capsule(ctypes.addressof(self.managed), VERSIONED, None)


class CopiesUnlessForbidden(Producer):
    def __dlpack__(self, copy=None, **options):
        return super().__dlpack__() if copy is False else self.array.copy().__dlpack__()


class MustCopy(Producer):
    def __dlpack__(self, copy=None, **options):
        if copy is False:
            raise BufferError("only a copy can be exported")
        return self.array.copy().__dlpack__()


class WithoutCopyKeyword(Producer):
    def __dlpack__(self, stream=None, max_version=None):
        return super().__dlpack__() if max_version else self.array.__dlpack__()


class WithoutVersions(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@ib.kernel(opt_level=0)
def double(out, source):
    i = ib.global_id()
    out[i] = 2 * source[i]


@pytest.mark.parametrize("kind", [Producer, CopiesUnlessForbidden, WithoutCopyKeyword, WithoutVersions])
def test_a_write_reaches_the_producers_array(kind):
    producer = kind(minor=99)
    double.forall(4)(producer, producer)
    assert producer.array.tolist() == [0, 2, 4, 6]


def test_the_request_names_a_version_and_forbids_a_copy():
    ib.array_info(producer := Producer())
    assert producer.requests == [{"max_version": (1, 0), "copy": False}]


@pytest.mark.parametrize(
    ("producer", "cause"),
    [
        (Producer(flags=IS_COPIED), "only as a copy"),
        (MustCopy(), "only as a copy"),
        (Producer(flags=READ_ONLY), "read-only"),
        (WithoutCopyKeyword(flags=READ_ONLY), "read-only"),
    ],
)
def test_a_copy_or_a_read_only_array_is_read_but_never_written(producer, cause):
    out = np.zeros(4, np.float32)
    double.forall(4)(out, producer)
    assert out.tolist() == [0, 2, 4, 6]
    with pytest.raises(ib.LaunchError, match=f"`out`.*{cause}"):
        double.forall(4)(producer, out)
    with pytest.raises(ValueError, match=cause):
        ib.copy(producer, out)
    with pytest.raises(ib.LaunchError, match="read-only"):
        double.forall(4)(ib.to_device(producer, "cpu"), out)


def test_a_graph_refuses_a_copy_that_would_go_stale():
    out = np.zeros(4, np.float32)
    with pytest.raises(ib.LaunchError, match=r"`source`.*replay"), ib.graph("cpu"):
        double.forall(4)(out, MustCopy())


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"major": 2, "ndim": 1 << 30}, "DLPack version 2"),
        ({"major": 0}, "DLPack version 0"),
        ({"data": 0}, "null"),
        ({"data": 0, "byte_offset": 4096}, "null"),
        ({"data": 2**64 - 8}, "address space"),
        ({"shape": [-4]}, "negative"),
        ({"shape": [1 << 62]}, r"over 2\*\*63"),
        ({"strides": [1 << 62]}, "strides"),
        ({"strides": [-(1 << 58)]}, "address space"),
        ({"ndim": -1}, "no valid shape"),
        ({"ndim": 1 << 30}, "no valid shape"),
        ({"shape": None}, "no valid shape"),
        ({"device_type": 2}, "another device"),
        ({"bits": 0}, "not supported"),
        ({"lanes": 4}, "not supported"),
    ],
    ids=str,
)
def test_an_unsound_capsule_is_refused(fields, cause):
    with pytest.raises(ib.LaunchError, match=f"`source`.*{cause}"):
        double.forall(4)(np.zeros(4, np.float32), Producer(**fields))


def test_an_empty_array_needs_no_address():
    assert ib.array_info(Producer(data=0, shape=[0])).shape == (0,)


def test_the_offset_and_the_strides_are_followed():
    out = np.zeros(2, np.float32)
    double.forall(2)(out, Producer(byte_offset=12, shape=[2], strides=[-2]))
    assert out.tolist() == [6, 2]
