"""A mutation fuzzer. For a long run: `PYTHONPATH=tests python -m image.fuzz --cases 1000000`.

Every case must give pixels or a DecodeError, within the limits, and leave the sound files in its batch right.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import resource
import time
import zlib
from collections import Counter
from unittest import mock

import imagecodecs
import libjpeg
import numpy as np
from image import editing, ht_sets, jpegls, jpegs, pngs
from image.arithmetic_jpegs import ArithmeticWriter, progression
from image.peers import htj2k, ojph_compress, opj_compress
from image.samples import host, picture
from PIL import Image

import inbounds as ib
from inbounds import image
from inbounds.batching import features
from inbounds.image.codecs.jpeg import launch_config

LIMITS = image.Limits(decoded_bytes=1 << 16, tiles=256, code_blocks=1 << 12)
BATCH = 1000
_EDGES = np.array(
    [0, 1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 63, 64, 127, 128, 0x8F, 0x90, 0xC0, 254, 255], np.uint8
)
_REQUESTS = (
    {},
    {},
    {"partial": True},
    {"reduce": 1, "partial": True},
    {"regions": (3, 5, 11, 14), "layers": 2},
    {"color": "ycbcr"},
    {"size": (5, 7), "channels": 3, "reduce": "auto"},
)


@functools.cache
def seeds(format):
    """Small files that between them use every part of the syntax."""
    return _SEEDS[format]()


def _png_seeds():
    made = [
        pngs.made(seed, (34, 16) if seed % 5 == 0 else (12, 15), *kind, seed % 3 == 0, seed % 2, seed % 10)[0]
        for seed, kind in enumerate(pngs.KINDS)
    ]
    rgb = picture(1, (12, 15, 3))
    animated = pngs.pillow(rgb // 64, save_all=True, append_images=[Image.fromarray(rgb // 128)])
    return *made, animated, pngs.pillow(rgb, "P", transparency=3, icc_profile=bytes(9), dpi=(9, 9))


def _jpeg_seeds():
    rgb, profile = picture(1, (17, 22, 3)), {"icc_profile": bytes(9), "exif": b"Exif\0\0II*\0\x08\0\0\0"}
    return (
        jpegs.pillow(rgb),
        jpegs.pillow(picture(2, (60, 70, 3)), quality=95, optimize=True),
        jpegs.pillow(rgb, optimize=True, restart_marker_blocks=1, **profile),
        jpegs.pillow(rgb, progressive=True),
        jpegs.pillow(rgb, progressive=True, quality=98, restart_marker_blocks=3),
        jpegs.without(jpegs.pillow(rgb), jpegs.DHT),
        jpegs.Writer((20, 26), [(3, 1), (1, 2), (2, 1)], restart=2, shares_tables=True).file([[1], [0, 2]]),
        jpegs.Writer((16, 18), [(1, 1)], 16, predictor=6, shift=1, restart=36).file(),
        jpegs.Writer((12, 15), [(2, 2), (1, 1), (1, 2)], 14, predictor=4).file([[0, 1], [2]]),
    )


def _rare_jpeg_seeds():
    """Arithmetic coding, and heights in DNL segments."""
    rgb, colour = picture(1, (17, 22, 3)), [(2, 2), (1, 1), (1, 1)]
    conditioned = ArithmeticWriter((20, 26), [(3, 1), (1, 2), (2, 1)], restart=2, conditioning=(1, 3, 2))
    return (
        ArithmeticWriter((17, 22), colour, shares_tables=True).file(),
        conditioned.file([[1], [0, 2]]),
        ArithmeticWriter((17, 22), colour).file(progression(3)),
        jpegs.with_dnl(ArithmeticWriter((16, 18), [(1, 1)], 12, restart=4).file(progression(1))),
        ArithmeticWriter((16, 18), [(1, 1)], 16, predictor=6, shift=1, restart=36).file(),
        ArithmeticWriter((12, 15), [(2, 2), (1, 1), (1, 2)], 14, predictor=4).file([[0, 1], [2]]),
        jpegs.with_dnl(jpegs.pillow(rgb, optimize=True, restart_marker_blocks=1)),
        jpegs.with_dnl(jpegs.pillow(rgb, progressive=True)),
        jpegs.with_dnl(jpegs.Writer((16, 18), [(1, 1)], predictor=1).file(), estimate=99),
    )


def _jpegls_seeds():
    grey, rgb, deep = picture(0, (9, 23)), picture(1, (8, 11, 3)), picture(2, (12, 16), 12)
    return (
        jpegls.charls(grey, spiff=jpegls.SPIFF_GREY),
        jpegls.charls(deep, 12),
        jpegls.charls(deep << 4, near=9, presets=(0, 20, 90, 2000, 5)),
        jpegls.charls(grey >> 6, 2),
        jpegls.charls(rgb, transform=3),
        jpegls.charls(rgb, near=2, mode=jpegls.LINE),
        jpegls.charls(picture(3, (5, 7, 4), 16), near=1),
        jpegls.with_restarts(rgb, 3, mode=jpegls.NONE),
        jpegls.with_restarts(grey // 99, 1, length_bytes=3),
    )


def _jpeg2000_seeds():
    grey, rgb, deep = picture(0, (19, 23)), picture(1, (17, 22, 3)), picture(2, (16, 16), 16, signed=True)
    layered = opj_compress(rgb, "-n 3 -b 8,8 -r 8,4,2 -SOP -EPH")
    planes, sampling = [rgb[:16, :, 0], rgb[:16:2, ::2, 1], rgb[:16:2, ::2, 2]], [(1, 1), (2, 2), (2, 2)]
    subsampled = opj_compress(planes, "-n 2 -mct 0 -t 13,9 -p PCRL", size=(22, 16), sampling=sampling)
    cleanup = ht_sets.cleanup_segment(grey // 16 - np.int64(8))
    refined = ht_sets.codestream(
        grey.shape,
        3,
        [(4, cleanup), (1, bytes(range(30)))],
        [(1, b"\xff\x7f" * 9), (1, cleanup), (2, b"abc")],
    )
    palette = editing.palette_boxes([range(99), range(99, 0, -1)], [7, 7], [(0, 1, 0), (0, 1, 1), (0, 0, 0)])
    trailer = editing.box(b"xml ", bytes(100))
    changes = bytes([0, 0, 0, 1, 3, 3, 0, 0, 0, 0, 3, 3, 3, 0])
    return (
        htj2k(rgb, levels=2),
        htj2k(grey, reversible=False, levels=2, tile=(16, 16), tlm=True, tilepart=1),
        htj2k(deep, levels=2),
        ojph_compress(
            [grey], (23, 19), num_decomps=2, block_size=(4, 8), precincts=[(8, 8)], image_offset=(3, 1)
        ),
        refined,
        editing.with_segment(refined, editing.RGN, bytes([0, 0, 2])),
        editing.patched(opj_compress(grey, "-n 2 -r 6,2"), editing.COD, 12, [0xC0]),
        layered,
        editing.with_packed_headers(layered, editing.PPM),
        editing.with_packed_headers(layered, editing.PPT),
        editing.with_segment(layered, editing.POC, changes),
        editing.with_segment(opj_compress(rgb, "-n 2 -I -r 6"), editing.COC, bytes([1, 0, 1, 4, 4, 0, 0])),
        editing.with_segment(opj_compress(grey, "-n 2 -I -r 3"), editing.RGN, bytes([0, 0, 3])),
        opj_compress(grey, "-n 3 -M 63 -r 4,1 -d 5,3 -p RPCL -c [8,8] -PLT -TP R"),
        opj_compress(deep, "-n 2 -M 1 -r 3,1", 16, signed=True),
        editing.wrapped(
            subsampled, editing.color_box(18), editing.definition_box((0, 0, 1), (1, 0, 3), (2, 0, 2))
        ),
        editing.wrapped(htj2k(grey, levels=1), editing.color_box(16), palette, after=trailer),
    )


_SEEDS = {
    "jpeg2000": _jpeg2000_seeds,
    "jpeg": _jpeg_seeds,
    "rare-jpeg": _rare_jpeg_seeds,
    "jpegls": _jpegls_seeds,
    "png": _png_seeds,
}


def mutated(rng, data, other):
    """Half of all changes are in the headers, where a byte means most."""
    if data.startswith(pngs.SIGNATURE):
        return _mutated_png(rng, data, other)
    return _changed(
        rng, data, other, data.index(b"\xff\xda" if data.startswith(jpegs.SOI) else b"\xff\x93") + 8
    )


def _mutated_png(rng, data, other):
    """Most damage gets right CRCs. Some is done before compression, and so gets a right Adler-32 too."""
    choice, first = rng.integers(8), data.index(b"IDAT") - 4
    if choice < 2:
        parts = (
            data[at + 8 :][:size] for at, size in pngs.chunk_offsets(data) if data[at + 4 :][:4] == b"IDAT"
        )
        rows = _changed(rng, zlib.decompress(b"".join(parts)), other, 64)
        return data[:first] + pngs.idats(zlib.compress(rows, 1)) + data[-12:]
    changed = _changed(rng, data, other, first + 16)
    return changed if choice == 2 else pngs.with_right_crcs(changed)


def _changed(rng, data, other, headers):
    out = bytearray(data)
    for kind, where, value, size in rng.integers(1 << 30, size=(rng.integers(1, 4), 4)).tolist():
        at = (where >> 1) % max(min(headers, len(out)) if where & 1 else len(out), 1)
        kind, size = kind % 16, size % 12 + 1
        if kind < 4:
            out[at : at + 1] = bytes([value % 256])
        elif kind < 8:
            out[at : at + 1] = bytes([_EDGES[value % len(_EDGES)]])
        elif kind < 12:
            out[at : at + 1] = bytes(
                (byte ^ 1 << value % 8 if kind < 10 else byte + value % 5 - 2) % 256
                for byte in out[at : at + 1]
            )
        elif kind == 12:
            out[at : at + size] = bytes([_EDGES[value % 2 * -1]]) * size
        elif kind == 13:
            out[at : at + size * (value & 1)] = other[(value >> 1) % len(other) :][:size]
        else:
            del out[at : at + size if kind == 14 else None]
    return bytes(out)


def _decode(files, device, request):
    if "size" not in request:
        return image.decode_batch(files, device, "return", limits=LIMITS, **request)
    tensor, errors = image.decode_tensor(files, device, errors="return", limits=LIMITS, **request)
    return [error or slot for slot, error in zip(host(tensor), errors, strict=True)]


@functools.cache
def _expected(format, device, request):
    return [
        each if isinstance(each, Exception) else host(each)
        for each in _decode(seeds(format), device, _REQUESTS[request])
    ]


def mutants(rng, sound, cases):
    return [mutated(rng, sound[a], sound[b]) for a, b in rng.integers(len(sound), size=(cases, 2)).tolist()]


def run_batch(number, device="cpu", cases=BATCH, format="jpeg2000"):
    """Gives how often each outcome occurred."""
    rng, request, sound = np.random.default_rng(number), number % len(_REQUESTS), seeds(format)
    files = [*mutants(rng, sound, cases), *sound]
    order = rng.permutation(len(files)).tolist()
    outcomes = Counter()
    try:
        results = _decode([files[index] for index in order], device, _REQUESTS[request])
    except ib.Error as error:
        error.add_note(f"in batch {number}")
        raise
    for index, result in zip(order, results, strict=True):
        failed = isinstance(result, image.DecodeError)
        if index < len(files) - len(sound):
            assert failed or result.nbytes <= LIMITS.decoded_bytes, f"batch {number}"
            outcomes[result.cause if failed else "pixels"] += 1
        elif isinstance(expected := _expected(format, device, request)[index - len(files)], Exception):
            assert failed and result.cause == expected.cause, f"batch {number}"
        else:
            assert not failed and np.array_equal(host(result), expected), (
                f"batch {number} altered a neighbour"
            )
    return outcomes


def compare_configs(number, device="cpu", cases=BATCH, format="jpeg"):
    """The GPU's kernels must give what the CPU's do, to the pixel and the byte of an error."""
    rng, outcomes = np.random.default_rng(number), Counter()
    files, request = mutants(rng, seeds(format), cases), {**_REQUESTS[number % len(_REQUESTS)]}
    if format != "png":
        tables = request["tables"] = [None] * cases
        tables[::8] = mutants(rng, seeds(format), len(tables[::8]))
    with mock.patch.object(launch_config, "CPU_CONFIG", launch_config.JpegSerialConfig()):
        serial = _decode(files, "cpu", request)
    with (
        mock.patch.object(launch_config, "CPU_CONFIG", launch_config.GPU_CONFIG),
        mock.patch.object(features, "runs_warps", lambda device: True),
        jpegs.locating(on_host=rng.random() < 0.3),
    ):
        parallel = _decode(files, device, request)
    for index, (one, other) in enumerate(zip(serial, parallel, strict=True)):
        failed = isinstance(one, image.DecodeError)
        # Resized 16-bit samples may differ in the last bits of an f32. Integers must still be equal.
        agrees = str(one) == str(other) if failed else np.allclose(one, host(other), rtol=1e-6, atol=0.01)
        assert agrees, f"batch {number}, file {index}"
        outcomes[one.cause if failed else "pixels"] += 1
    return outcomes


def compare_with_libpng(number, device="cpu", cases=BATCH, format="png"):
    """Where both give pixels, they must be equal. Where only one does, the other's reason is counted."""
    files, outcomes = mutants(np.random.default_rng(number), seeds(format), cases), Counter()
    for index, (file, ours) in enumerate(zip(files, _decode(files, device, {}), strict=True)):
        failed = isinstance(ours, image.DecodeError)
        if failed and int.from_bytes(file[16:20]) * int.from_bytes(file[20:24]) * 8 > LIMITS.decoded_bytes:
            outcomes["refused, and too large for libpng"] += 1
            continue
        try:
            theirs = imagecodecs.png_decode(file)
        except (imagecodecs.PngError, ValueError) as error:
            outcomes[
                "refused by both" if failed else f"only libpng refuses: {str(error).split(': ')[-1]}"
            ] += 1
            continue
        assert failed or np.array_equal(host(ours), theirs), f"batch {number}, file {index}"
        outcomes[f"only we refuse: {ours.cause}" if failed else "pixels"] += 1
    return outcomes


def compare_jpegls(number, device="cpu", cases=BATCH, format="jpegls"):
    """What both we and CharLS decode must be equal, and the GPU's kernel must give what the CPU's does."""
    rng, outcomes = np.random.default_rng(number), Counter()
    files, request = mutants(rng, seeds(format), cases), _REQUESTS[number % 3]
    serial = _decode(files, "cpu", request)
    with mock.patch.object(features, "runs_warps", lambda device: True), jpegls.on_host(slice(0, None, 9)):
        parallel = _decode(files, device, request)
    for index, (one, other) in enumerate(zip(serial, parallel, strict=True)):
        failed, note = isinstance(one, image.DecodeError), f"batch {number}, file {index}"
        assert str(one) == str(other) if failed else np.array_equal(host(one), host(other)), note
        outcomes[one.cause if failed else "pixels"] += 1
        if not failed and not request:
            with contextlib.suppress(imagecodecs.JpeglsError):
                # CharLS ignores MAXVAL, so libjpeg has the last word.
                peer = "CharLS" if np.array_equal(host(one), jpegls.reference(files[index])) else "libjpeg"
                assert peer == "CharLS" or np.array_equal(host(one), libjpeg.decode(files[index])), note
                outcomes.update({"pixels": -1, f"the pixels of {peer}": 1})
    return outcomes


def transcode_batch(number, device="cpu", cases=BATCH, format="jpeg2000"):
    files, outcomes = mutants(np.random.default_rng(number), seeds(format), cases), Counter()
    for index, result in enumerate(image.transcode_batch(files, "htj2k", device, "return", limits=LIMITS)):
        if isinstance(result, image.DecodeError) or result == files[index]:
            outcomes[getattr(result, "cause", "HTJ2K already")] += 1
            continue
        before, after = image.decode_components(files[index]), image.decode_components(result)
        is_same = len(before) == len(after) and all(map(np.array_equal, before, after))
        assert is_same, f"batch {number}, file {index}"
        outcomes["the same planes"] += 1
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--first", type=int, default=0, help="the first batch, which is also its seed")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--format", choices=_SEEDS, help="by default jpeg2000, or with --compare jpeg")
    parser.add_argument(
        "--compare", action="store_true", help="JPEG or PNG in both configurations, which must agree"
    )
    parser.add_argument("--libpng", action="store_true", help="PNG, whose pixels must be libpng's")
    parser.add_argument("--transcode", action="store_true", help="to HTJ2K, which must keep the samples")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    numbers = range(options.first, options.first + -(-options.cases // BATCH))
    check = compare_configs if options.compare else transcode_batch if options.transcode else run_batch
    check = compare_with_libpng if options.libpng else check
    check = compare_jpegls if options.compare and options.format == "jpegls" else check
    check = functools.partial(check, format=options.format) if options.format else check
    run, started = functools.partial(check, device=options.device), time.perf_counter()
    if options.device != "cpu" or options.processes == 1:
        outcomes = sum(map(run, numbers), Counter())
    else:
        outcomes = sum(map(run, numbers[: len(_REQUESTS)]), Counter())  # Compile before forking.
        with (
            ib.settings.override(cpu_threads=1),
            multiprocessing.get_context("fork").Pool(options.processes) as pool,
        ):
            results = pool.imap_unordered(run, numbers[len(_REQUESTS) :])
            for _ in numbers[len(_REQUESTS) :]:
                outcomes += results.next(timeout=120)  # A crash or a hang ends here.
    for outcome, count in outcomes.most_common():
        print(f"{count:9,}  {outcome}")
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(
        f"{outcomes.total():9,}  cases in {time.perf_counter() - started:.0f} s, in at most {peak >> 10} MiB"
    )


if __name__ == "__main__":
    main()
