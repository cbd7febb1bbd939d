"""JPEG files with arithmetic coding, whether the CPU, the GPU or the GPU's host decodes their scans."""

import functools
import shutil
import subprocess

import libjpeg as reference
import numpy as np
import pytest
from harness import run_script
from image import jpegs
from image.arithmetic_jpegs import ArithmeticWriter, Band, progression
from image.dicoms import dicom
from image.editing import segment
from image.jpegs import DAC, EOI, SOF9, SOF10, SOF11, Writer, assert_as_libjpeg, libjpeg, patched, pillow
from image.samples import assert_close, assert_planes, host, picture
from image.slides import pyramid
from pydicom.uid import UID

import inbounds as ib
from inbounds import image
from inbounds.image.codecs.jpeg import launch_config
from inbounds.image.codecs.jpeg.descriptors import SERIAL_ON_HOST
from inbounds.image.core.batch import parse_headers

COLOUR = [(2, 2), (1, 1), (1, 1)]
SEQUENTIAL = ArithmeticWriter((40, 50), COLOUR).file()
RESTARTED = ArithmeticWriter((40, 50), COLOUR, restart=2).file()
PROGRESSIVE = ArithmeticWriter((40, 50), COLOUR).file(progression(3))
HUFFMAN = Writer((40, 50), COLOUR).file()
LOSSLESS = ArithmeticWriter((9, 12), [(1, 1)], 16, predictor=4, restart=24).file()

needs_jpegtran = pytest.mark.skipif(not shutil.which("jpegtran"), reason="needs libjpeg-turbo's jpegtran")


@pytest.fixture(params=["on the device", "on the host"])
def device(request, any_config):
    with jpegs.locating(on_host=request.param == "on the host"):
        yield any_config


def jpegtran(data, *options):
    return subprocess.check_output(["jpegtran", "-arithmetic", *options], input=data)


@functools.cache
def flat(height, width):
    """Once its contexts have adapted, a mid-grey image is coded in zeros, which the writer drops."""
    writer = ArithmeticWriter((400, 400), [(1, 1)])
    writer.padded[0][:] = 128
    return patched(writer.file(), SOF9, 5, height.to_bytes(2) + width.to_bytes(2))


@needs_jpegtran
def test_libjpegs_files(device):
    rng, files = np.random.default_rng(0), []
    for seed in range(16):
        pixels = picture(seed, (*rng.integers(8, 100, 2), 3))
        source = pillow(pixels, quality=int(rng.choice([5, 50, 90, 100])), subsampling=seed % 3)
        files.append(
            jpegtran(source, "-restart", rng.choice(["0", "1", "1B", "5B"]), *["-progressive"][: seed % 2])
        )
    assert_as_libjpeg(files, device)
    assert_as_libjpeg(files[::3], device, reduce=3)


@needs_jpegtran
def test_flat_and_repeating_ends_are_read_past_their_last_byte(device):
    """The encoder drops the zero bytes that they are coded in."""
    block = picture(0, (8, 8))
    sources = np.full((800, 800), 128, np.uint8), np.tile(block, (100, 100)), np.tile(block // 2 * 2, (90, 9))
    files = [
        jpegtran(pillow(each, quality=100), *more) for each in sources for more in ([], ["-progressive"])
    ]
    assert max(map(len, files[:2])) < 300
    assert_as_libjpeg(files, device)


@pytest.mark.parametrize("bits", [8, 12])
def test_conditioning_shared_tables_and_any_scans(device, bits):
    files = []
    for seed, conditioning in enumerate([None, (0, 0, 1), (2, 5, 9), (12, 12, 60)]):
        options = {"conditioning": conditioning, "shares_tables": seed == 2, "restart": seed % 2 * 3}
        writer = ArithmeticWriter((30, 41), COLOUR, bits, seed=seed, **options)
        files += [writer.file(), writer.file([[1], [0, 2]]), writer.file(progression(3))]
    files.append(ArithmeticWriter((9, 9), [(1, 1)] * 4, bits, conditioning=(1, 2, 3)).file())
    assert_as_libjpeg(files[:-1], device)
    assert_planes(
        image.decode_components(files[-1], device),
        image.decode_components(Writer((9, 9), [(1, 1)] * 4, bits).file()),
    )


def test_lossless_files(device):
    for predictor, bits in zip(range(1, 8), (2, 8, 8, 12, 14, 16, 16), strict=True):
        options = {"conditioning": (predictor // 2, predictor, 1), "restart": predictor % 2 * 18}
        writer = ArithmeticWriter((13, 17), [(2, 2), (1, 2), (2, 1)], bits, predictor, bits // 14, **options)
        assert_planes(image.decode_components(writer.file(), device), writer.planes())


@pytest.mark.parametrize("half_range", [-32768, 32768])
def test_lossless_files_are_those_of_the_reference_software(device, half_range):
    writer = ArithmeticWriter((20, 23), [(1, 1)], 16, predictor=1, conditioning=(1, 4, 1), restart=46)
    writer.padded[0][3:9, 4:12], writer.half_range = [0, 32768] * 4, half_range
    assert_close(reference.decode(writer.file()), writer.planes()[0])
    assert_close(image.decode(writer.file(), device), writer.planes()[0])


def test_regions_and_tensors_among_other_files(device):
    files, whole = [SEQUENTIAL, HUFFMAN, RESTARTED, PROGRESSIVE], libjpeg(HUFFMAN)
    for y0, x0, y1, x1 in (0, 0, 9, 9), (17, 20, 31, 47), (35, 40, 40, 50):
        for pixels in image.decode_batch(files, device, regions=(y0, x0, y1, x1)):
            assert_close(pixels, whole[y0:y1, x0:x1])
    assert_close(image.decode(LOSSLESS, device, region=(3, 2, 7, 9)), image.decode(LOSSLESS)[3:7, 2:9])
    tensor = host(image.decode_tensor(files, device, size=(21, 17)))
    assert (tensor == tensor[1]).all()


def test_transcoding_and_tiff_tiles():
    assert len(set(image.transcode_batch([SEQUENTIAL, PROGRESSIVE, HUFFMAN], "htj2k"))) == 1
    tile = ArithmeticWriter((32, 48), [(1, 1)]).file()
    tiff = pyramid([np.zeros((64, 48), np.uint8)], 7, lambda _: tile)
    assert_close(image.decode(tiff), np.tile(libjpeg(tile), (2, 1)))


def test_dicom_frames_under_their_retired_transfer_syntaxes():
    def read(ending, *streams):
        frames, syntax = list(image.decode_batch(streams)), UID(f"1.2.840.10008.1.2.4.{ending}")
        label = "YBR_FULL_422" if frames[0].ndim == 3 else "MONOCHROME2"
        return image.read_dicom(dicom(frames, syntax, None, streams, PhotometricInterpretation=label)).pixels

    for ending, data in (52, SEQUENTIAL), (56, PROGRESSIVE):
        assert_close(read(ending, data, jpegs.with_dnl(data)), read(51, HUFFMAN, HUFFMAN))
    assert_close(read(58, LOSSLESS)[0], image.decode(LOSSLESS))


def test_info_names_the_process():
    names = [image.info(each).progression for each in (SEQUENTIAL, PROGRESSIVE, LOSSLESS)]
    assert names == ["extended, arithmetic", "progressive, arithmetic", "lossless, arithmetic"]


@pytest.mark.parametrize("body", [b"\0", b"\x20\1", b"\0\x12"], ids=["length", "table", "bounds"])
def test_a_bad_dac_segment_matters_only_to_arithmetic_coding(body):
    bad, harmless = (each[:2] + segment(DAC, body) + each[2:] for each in (SEQUENTIAL, HUFFMAN))
    error, pixels = image.decode_batch([bad, harmless], errors="return")
    assert (error.kind, error.offset) == ("damaged", 2) and "DAC" in error.cause
    assert_close(pixels, libjpeg(HUFFMAN))


def test_an_soi_marker_restores_the_default_conditioning():
    tables = jpegs.joined([(DAC, b"\0\x55\x10\x30")], EOI)
    assert_close(image.decode(tables + SEQUENTIAL), libjpeg(SEQUENTIAL))
    assert_close(image.decode(SEQUENTIAL, tables=tables), libjpeg(SEQUENTIAL))


def test_every_cut_is_reported_as_one(device):
    """Even a file that lacks only its EOI marker may have lost the end of its scan."""
    for data in SEQUENTIAL, RESTARTED, PROGRESSIVE, LOSSLESS:
        sizes = [*range(1, len(data) - 3, 3), len(data) - 2, len(data) - 1]
        for regions in None, (0, 0, 2, 2):
            results = image.decode_batch([data[:size] for size in sizes], device, "return", regions=regions)
            assert [(each.kind, each.offset) for each in results] == [("truncated", size) for size in sizes]
        assert_close(image.decode(data[:-2], device, partial=True), image.decode(data))


def test_a_partial_picture_is_grey_after_its_cut(device):
    data = ArithmeticWriter((40, 48), [(1, 1)]).file()
    files, counts = [data[:size] for size in range(data.index(b"\xff\xda") + 10, len(data), 5)], []
    for decoded in image.decode_batch(files, device, partial=True):
        blocks, right = (
            each.reshape(5, 8, 6, 8).swapaxes(1, 2).reshape(30, 64) for each in (host(decoded), libjpeg(data))
        )
        counts.append(int(np.cumprod((blocks == right).all(axis=1)).sum()))
        assert (blocks[counts[-1] :] != 128).any(axis=1).sum() <= 16
    assert counts == sorted(counts) and len(set(counts)) > 25


def test_damage_in_a_scan(device):
    start = SEQUENTIAL.index(b"\xff\xda") + 14
    lost = RESTARTED[: RESTARTED.index(b"\xff\xd1")] + RESTARTED[RESTARTED.index(b"\xff\xd2") :]
    causes = {
        SEQUENTIAL[:start] + b"\xff\0" * 40 + SEQUENTIAL[start:]: "arithmetic-coded data is invalid",
        patched(LOSSLESS, SOF11, 5, b"\1\0"): "before its last block",
        patched(SEQUENTIAL, SOF9, 5, b"\2\0\2\0"): "before its last block",
        lost: "out of sequence",
    }
    *errors, pixels = image.decode_batch([*causes, SEQUENTIAL], device, "return")
    for error, cause in zip(errors, causes.values(), strict=True):
        assert error.kind == "damaged" and cause in error.cause
    assert start <= errors[0].offset < start + 80
    assert_close(pixels, libjpeg(SEQUENTIAL))


def test_the_limits_bound_the_work_that_a_few_bytes_ask_for():
    assert (image.decode(flat(1000, 1000)) == 128).all()
    with pytest.raises(image.DecodeError, match="too large"):
        image.decode(flat(60000, 60000), limits=image.Limits(decoded_bytes=1 << 30))
    with pytest.raises(image.DecodeError, match="too many scans or blocks"):
        image.decode(
            flat(60000, 60000), region=(59999, 0, 60000, 1), limits=image.Limits(code_blocks=1 << 16)
        )
    scans = ArithmeticWriter((8, 8), [(1, 1)]).file([Band([0], k, k, 0, 0) for k in range(64)])
    with pytest.raises(image.DecodeError, match="too many scans or blocks"):
        image.decode(patched(scans, SOF10, 5, b"\x60\0\x60\0"))


def test_the_host_takes_few_or_long_intervals_and_the_gpu_many_short_ones(monkeypatch):
    monkeypatch.setattr(launch_config, "CPU_CONFIG", launch_config.GPU_CONFIG)

    def on_host(files):
        with ib.settings.override(cpu_threads=4):
            (decoder,) = parse_headers(files, "cpu", image.Limits()).decoders
        return (decoder.header_infos["variants"] & SERIAL_ON_HOST != 0).tolist()

    assert on_host([SEQUENTIAL, HUFFMAN]) == [True, False]
    assert on_host([SEQUENTIAL] * 500 + [flat(520, 520)] * 500) == [False] * 500 + [True] * 500


def test_huffman_files_load_nothing_of_it(tmp_path):
    script = f"""
        import sys
        from inbounds import image
        for data in {HUFFMAN!r}, {SEQUENTIAL!r}:
            image.decode(data)
            print("inbounds.image.codecs.jpeg.entropy.arithmetic" in sys.modules)
    """
    assert run_script(tmp_path, script).stdout.split() == ["False", "True"]
