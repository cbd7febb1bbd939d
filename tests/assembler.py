"""Shows without a GPU that the kernels which the tests ran on the CPU also compile and assemble for one."""

import fnmatch
import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

from gpus import TURING, shared_bytes

import inbounds as ib
from inbounds.checks.f64_usage import f64_lines
from inbounds.runtime.backends.cuda import target

HOST_KERNELS = tuple(
    f"inbounds.{pattern}"
    for pattern in (
        "archive.dicom.codestreams.*",
        "archive.dicom.element_kernels.*",
        "archive.joining.*",
        "compression.blosc.headers.*",
        "compression.deflate.decompressor._read_gzip_sizes",
        "compression.deflate.serial.*",
        "compression.lz4.*_serially",
        "compression.lz4.planning.*",
        "compression.zstd.decompressor._read_content_sizes",
        "compression.zstd.parallel.planning.*",
        "compression.zstd.serial.*",
        "compression.lzw.serial.*",
        "compression.packbits.serial.*",
        "image.codecs.dicom_rle._read_rle_headers",
        "image.codecs.jpeg.buffers._clear",
        "image.codecs.jpeg.encoder.file_output.*",
        "image.codecs.jpeg.encoder.geometry.*",
        "image.codecs.jpeg.encoder.header.*",
        "image.codecs.jpeg.encoder.huffman.*",
        "image.codecs.jpeg.encoder.optimal_huffman._build_dht",
        "image.codecs.jpeg.entropy.progressive.decode_progressive",
        "image.codecs.jpeg.entropy.serial.decode_lossless",
        "image.codecs.jpeg.entropy.serial.decode_sequential",
        "image.codecs.jpeg.headers.*",
        "image.codecs.jpeg.idct_kernels.idct_block_vectors",
        "image.codecs.jpeg.pixels.serial.*",
        "image.codecs.jpeg2000.channel_mapping.plan_channel_mappings",
        "image.codecs.jpeg2000.codestream.*",
        "image.codecs.jpeg2000.encoder.block_tasks.make_block_tasks",
        "image.codecs.jpeg2000.encoder.codestream.*",
        "image.codecs.jpeg2000.encoder.ht.cleanup_serial.*",
        "image.codecs.jpeg2000.encoder.part1.bit_planes.work_keys",
        "image.codecs.jpeg2000.encoder.truncation.*",
        "image.codecs.jpeg2000.encoder.wavelet.serial.*",
        "image.codecs.jpeg2000.ht.cleanup_serial.*",
        "image.codecs.jpeg2000.wavelet.serial.*",
        "image.codecs.jpegls.intervals.decode_with_threads",
        "image.codecs.jpegls.parser.*",
        "image.codecs.png.expansion._fill_tables",
        "image.codecs.png.filters.unfilter_serially",
        "image.codecs.png.headers.*",
        "image.codecs.png.idat._copy_idats",
        "image.codecs.png.idat._list_idats",
        "image.codecs.tiff.decoder._allot_rows",
        "image.codecs.tiff.fax_rows.*",
        "image.codecs.tiff.unpacking.reverse_bits",
        "image.containers.direct.*",
        "image.containers.assembly._plan_copies",
        "image.containers.mosaic.*",
        "image.containers.tile_shapes.*",
        "image.containers.windows.*",
        "image.containers.dicom.items.*",
        "image.containers.dicom.scanner.*",
        "image.containers.dicom.slides.*",
        "image.containers.dicom.source.*",
        "image.pixels.orientation.*",
        "image.containers.thumbnail.*",
        "image.pixels.resampling.separable.*",
        "image.transcoding.from_part1._find_early_ends",
        "image.transcoding.jpeg_metadata._find_metadata",
        "plugins.shards.contents.*",
        "plugins.shards.headers.*",
    )
)
"""The kernels that no GPU ever runs: header parsers, and the CPU's own versions of stages.

They are the largest ones, and are not assembled. A test that does launch one on a GPU fails.
"""
_CODECS = "inbounds.image.", "inbounds.compression."
_WITHOUT_F64 = "inbounds.image.codecs.", "inbounds.image.pixels.", "inbounds.compression."
_DECLARED = re.compile(r"^\..*?([\w$]+)(?:\(\)?$|\[\d*\])", re.MULTILINE)


def full_name(function):
    return f"{function.__module__}.{function.__name__}"


def is_host_kernel(name):
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in HOST_KERNELS)


class Assembler:
    """Compiles CPU kernels for the GPU too, as far as the installed tools go."""

    def __init__(self, folder, has_gpu):
        self.folder, self.has_gpu = folder, has_gpu
        self.ptxas = shutil.which("ptxas")
        self.pending = []
        self.queued = defaultdict(dict)  # For each architecture, each text with the test that made it.
        self.assembled = set()

    def observe(self, specialisation):
        name = full_name(specialisation.analysed.function.python)
        if name.startswith(_CODECS):
            assert specialisation.analysed.dependencies.is_complete, f"{name} cannot be kept in the cache"
        if is_host_kernel(name):
            assert specialisation.device.features.host_memory, f"{name} runs on a GPU, but is in HOST_KERNELS"
            return
        # Where there is a GPU, the tests' CUDA variants go through the driver's own assembler.
        # A CPU run reuses an interpreted run's specialisation. Those are many, so they need EVERY_GPU=1.
        is_left_out = (ib.settings.interpret or ib.settings.detect_races) and not os.environ.get("EVERY_GPU")
        if specialisation.device.name == "cpu" and not (self.has_gpu or is_left_out):
            self.pending.append(specialisation)

    # Specialisations that differ only for the CPU lower to one text, which LLVM need see only once.
    @mock.patch.object(target, "compile_ptx", functools.lru_cache(maxsize=64)(target.compile_ptx))
    def assemble_pending(self):
        pending, self.pending = self.pending, []
        for code in pending:
            if not code.analysed.has_ir:  # It came from the cache, and so has been here before.
                continue
            if (name := full_name(code.analysed.function.python)).startswith(_CODECS):
                # The codecs are the same for every GPU, so they are held to the smallest.
                needed = shared_bytes(code, TURING, self)
                assert needed <= TURING.shared_memory_per_block, f"{name} does not fit Turing"
                # Most GPUs are slow at f64, and a product of an f32 and an i32 is enough to bring it in.
                is_codec = name.startswith(_WITHOUT_F64)
                assert not (is_codec and f64_lines(code.analysed.program)), f"{name} computes in f64"
            else:
                self.queue(code.ptx())

    def assemble(self, ptx, capability=90):
        self.queue(ptx, capability)
        self.assemble_queued()

    def queue(self, ptx, capability=90):
        """Leaves a text for `assemble_queued`, since ptxas takes longer to start than most kernels need."""
        assert ".entry" in ptx
        digest = hashlib.sha256(f"{capability}\n{ptx}".encode()).digest()
        if self.ptxas and digest not in self.assembled:
            self.assembled.add(digest)
            self.queued[f"sm_{capability}{'a' * ('wgmma' in ptx)}"][ptx] = os.environ["PYTEST_CURRENT_TEST"]

    def assemble_queued(self):
        queued, self.queued = self.queued, defaultdict(dict)
        for arch, tests in queued.items():
            if len(tests) > 1 and self._errors(arch, map(_prefixed, tests, range(len(tests)))) is None:
                continue
            for ptx, test in tests.items():
                errors = self._errors(arch, [ptx])
                assert errors is None, f"ptxas refused a kernel of {test}:\n{errors}"

    def _errors(self, arch, texts):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        for number, text in enumerate(texts):
            (folder / f"{number}.ptx").write_text(text)
        command = [self.ptxas, f"-arch={arch}", "--compile-only", "-o", os.devnull, *folder.iterdir()]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            return result.stderr
        shutil.rmtree(folder)
        return None


def _prefixed(ptx, number):
    """Gives a module's functions and variables names of its own. The files of one call share their names."""
    names = "|".join(map(re.escape, set(_DECLARED.findall(ptx))))
    return re.sub(rf"(?<![\w$.%:])(?:{names})(?![\w$])", rf"m{number}_\g<0>", ptx)
