"""A loaded kernel that has a producer: its grid of resident blocks, and the tensor maps of its arguments."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from inbounds.checks import host_expressions
from inbounds.codegen.cuda.producer_launch import TENSOR_MAP_BYTES, ProducerLaunch, TensorMap
from inbounds.codegen.fault_record import FaultRecord
from inbounds.ir import nodes as ir
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.kernel import CudaKernel
from inbounds.runtime.device.fast_path_writer import FastPathSource
from inbounds.support.errors import Fault


class ProducerKernel(CudaKernel):
    """A kernel that is launched as `ProducerLaunch` says."""

    def __init__(self, producer: ProducerLaunch, *arguments: Any) -> None:
        self.producer, self.cluster = producer, producer.cluster
        super().__init__(*arguments)

    def prepare_launches(self) -> None:
        gpu, (threads, cluster, is_persistent, listed) = self.gpu, self.producer
        self.consumers, self.threads, self.most_blocks = self.threads[0], (threads, 1, 1), ir.MAX_GRID[0]
        if is_persistent:
            each = gpu.call(
                "cuOccupancyMaxActiveBlocksPerMultiprocessor", self.function, threads, self.shared_bytes
            )
            self.most_blocks = max(each * gpu.attribute("MULTIPROCESSOR_COUNT") // cluster, 1) * cluster
        maps = [TensorMap(*each) for each in listed]
        expressions = [f"({', '.join(each.expressions)})" for each in maps]
        self.describe_arrays = host_expressions.evaluator(expressions, self.argument_words, 0)
        # A map depends on nothing but these numbers, so it is right for whatever array now has them.
        self.tensor_maps = functools.lru_cache(maxsize=256)(
            lambda arrays: b"".join(map(_encode, itertools.repeat(gpu), maps, arrays))
        )
        self.word_formats[self.argument_words : self.argument_words] = "QQQ"
        self.word_formats.append(f"{TENSOR_MAP_BYTES * len(maps)}s")
        super().prepare_launches()

    def grid_and_words(self, domain: Sequence[int], words: list[Any]) -> tuple[Sequence[int], list[Any]]:
        floats, total = super().grid_and_words(domain, words)[1][len(words) :], math.prod(domain)
        blocks = min(total + -total % self.cluster, self.most_blocks)
        maps = self.tensor_maps(self.describe_arrays(*words[: self.argument_words]))  # A log may follow.
        return (blocks, 1, 1), [*words, *domain, *floats, maps]

    def write_grid_and_words(self, source: FastPathSource, words: list[str], axes: list[str]) -> list[str]:
        blocks, given = source.unpack(f"{source.bind(self.grid_and_words)}(domain, [{', '.join(words)}])", 2)
        return [f"*{blocks}", f"*{given}"]

    def explain(self, record: FaultRecord, *launch: Any, **keywords: Any) -> Fault:
        """The record counts its thread from the start of the launch's block, through the kernel's blocks."""
        blocks, thread = divmod(record.thread, self.consumers)
        record = record._replace(block=record.block + blocks, thread=thread)
        return super().explain(record, *launch, **keywords)


def _encode(gpu: Gpu, tensor_map: TensorMap, numbers: Sequence[int]) -> bytes:
    if 0 in numbers[1 : len(numbers) // 2 + 1]:  # An array with an extent of 0 has no tile to fetch.
        return bytes(TENSOR_MAP_BYTES)
    address, extents, strides, box = tensor_map.describe(numbers)
    itemsize, api = tensor_map.itemsize, gpu.api
    made = gpu.call(
        "cuTensorMapEncodeTiled",
        getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * itemsize}"),
        len(extents),
        address,
        [*map(api.cuuint64_t, extents)],
        [*map(api.cuuint64_t, strides or [0])],
        [*map(api.cuuint32_t, box)],
        [api.cuuint32_t(1)] * len(extents),
        api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(api.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{box[0] * itemsize}B"),
        api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return ctypes.string_at(made.getPtr(), TENSOR_MAP_BYTES)
