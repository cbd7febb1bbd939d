"""Runs the codec's and the library's GPU kernels on small, ragged inputs, for compute-sanitizer to watch.

It names the kernels that ran. The tests check results; this only checks that sound input raises nothing.
"""

import argparse
import contextlib
import functools
import io
import itertools
import os
from pathlib import Path
from unittest import mock

import imagecodecs
import numpy as np
import tifffile
import zarr
from image import jpegls, jpegs, peers, pngs
from image.arithmetic_jpegs import ArithmeticWriter
from image.codecs.test_dicom_rle import frame_of, segments_of
from image.corpus import dicom_frames
from image.dicoms import dicom
from image.samples import picture
from image.slides import pyramid, subsampled_planes
from image.tiffs import built
from pipelines import kernels as pipelined
from pydicom import uid
from streams.fuzz import peer_of

import inbounds as ib
from inbounds import compression, image, kernels
from inbounds.compression.decompressor import CODECS
from inbounds.image.codecs import bands
from inbounds.image.codecs.png.decoder import PngDecoder
from inbounds.image.core import registry
from inbounds.image.core.registry import Codec
from inbounds.plugins.zarr import Htj2kCodec, read

PICTURES = [picture(seed, shape) for seed, shape in enumerate([(131, 150, 3), (70, 301, 3), (1, 1, 3)])]
DEEP = picture(3, (67, 90), 12)
TOY_DECODER = "image.toy_codec:ToyDecoder"


def decode_corpus(folders, device):
    files = []
    for folder in folders:
        for path in sorted(Path(os.environ["INBOUNDS_CORPUS"], folder).rglob("*.*")):
            data = path.read_bytes()
            files += dicom_frames(data)[:2] if path.suffix == ".dcm" else [data]
    results = image.decode_batch(files, device, "return", limits=image.Limits(decoded_bytes=1 << 20))
    assert any(not isinstance(result, Exception) for result in results)


def decoding(device):
    coders = peers.htj2k, peers.part1, imagecodecs.jpeg8_encode, jpegs.pillow
    files = [bytes(encode(pixels)) for encode, pixels in itertools.product(coders, PICTURES)]
    files += [peers.htj2k(PICTURES[0], reversible=False), peers.htj2k(DEEP)]
    image.decode_batch(files, device)
    image.decode_batch(files[:2], device, reduce=1, regions=(9, 7, 66, 99))
    damaged = [file[:-900] + b"\xff" * 60 + file[-840:] for file in files[:12:3]]
    image.decode_tensor([*files[:12], *damaged, b""], device, size=(37, 50), errors="return")
    progressive = jpegs.pillow(picture(3, (200, 300, 3)), progressive=True, quality=98)
    arithmetic = [ArithmeticWriter((20, 30), [(2, 1)] * 3, predictor=each).file() for each in (0, 4)]
    for on_host in False, True:
        with jpegs.locating(on_host):
            image.decode_batch([progressive, *arithmetic], device)
    lossless = [
        jpegls.charls(PICTURES[0], transform=1),
        jpegls.with_restarts(DEEP.view(np.uint16), 9, near=1),
    ]
    with jpegls.on_host(slice(1)):
        image.decode_batch([lossless[0], *lossless, lossless[1][:-99]], device, "return")
    cmyk = imagecodecs.jpeg8_encode(picture(4, (20, 30, 4)), colorspace="cmyk", outcolorspace="cmyk")
    image.decode_tensor([cmyk], device, channels=3)
    for kind in "bilinear", "nearest":
        geometry = {"regions": (-9, 5, 400, 70), "fill": 7, "turns": range(4), "orient": (2, 5, 6, 3)}
        image.decode_tensor(files[:4], device, size=(37, 50), filter=kind, **geometry)
    image.open_tiff(pyramid(PICTURES[:1], 34712, peers.htj2k)).read_region((3, 5, 99, 77), 0, device)
    image.read_dicom([dicom(DEEP[None], bits=12, RescaleSlope=2, RescaleIntercept=1)], device, rescale=True)
    image.read_dicom([dicom(DEEP[None], uid.HTJ2KLossless, 12, InstanceNumber=n) for n in range(9)], device)


def conversions(device):
    grey, planes = PICTURES[0][..., 0], np.moveaxis(PICTURES[0], -1, 0)
    for pixels, options in (
        (grey, {"photometric": "miniswhite"}),
        (grey, {"photometric": "palette", "colormap": np.zeros((3, 256), np.uint16)}),
        (planes, {"photometric": "rgb", "planarconfig": "separate"}),
    ):
        slide = image.open_tiff(pyramid([pixels], "jpeg2000", **options))
        slide.read_region((3, 5, 99, 77), 0, device, color="ycbcr" if pixels is planes else None)
    clear = np.dstack([PICTURES[0], grey & 1])
    slide = image.open_tiff(pyramid([clear], "zlib", photometric="rgb", extrasamples=[2]))
    slide.read_region((3, 5, 99, 77), 0, device, fill="background")
    subsampled, _ = subsampled_planes(PICTURES[0], (2, 2), (64, 64), peers.htj2k)
    few_bytes = image.Limits(decoded_bytes=3000)  # The tiles are then decoded in windows.
    image.open_tiff(subsampled, limits=few_bytes).read_region((51, 55, 70, 77), 0, device)
    image.decode(peers.htj2k(PICTURES[0])[:-900], device, partial=True)


def containers(device):
    entries = {f"{color}PaletteColorLookupTableData": bytes(256) for color in ("Red", "Green", "Blue")}
    palette = {
        "PhotometricInterpretation": "PALETTE COLOR",
        "RedPaletteColorLookupTableDescriptor": [256, 0, 8],
    }
    files = [dicom(DEEP[None], bits=12), dicom(DEEP[None], **palette, **entries)]
    files += [pyramid(PICTURES[:1], 34712, peers.htj2k)] * 2
    for options in {}, {"rescale": True}, {"display": True}:
        image.decode_batch(files, device, regions=(3, 5, 66, 77), **options)
    image.read_dicom(
        dicom(DEEP[None], WindowCenter=9, WindowWidth=99, VOILUTFunction="SIGMOID"), device, display=True
    )


def raster_codec(device):
    data, row = b"TOY1\0\x15\0\x83\3" + bytes(21 * 131 * 3), Codec("toy", "Toy", TOY_DECODER, (b"TOY1",))
    with mock.patch.object(registry, "CODECS", (row,)):
        image.decode_batch([data, data[:-1]], device, "return", regions=(1, 2, 20, 131))
        image.decode_components(data, device)


def lossless_containers(device):
    floats = PICTURES[0] / np.float32(7)
    files = [pyramid(PICTURES[:1], "lzw", predictor=2), pyramid([floats], "packbits", predictor=3)]
    tifffile.imwrite(swapped := io.BytesIO(), DEEP, compression="lzw", predictor=2, byteorder=">")
    files += [swapped.getvalue(), pyramid([DEEP], None)]
    rows = [PICTURES[0][:9, :41].tobytes()]
    for shape, tags in [
        ((9, 70), {"BitsPerSample": 13, "Predictor": 2}),
        ((9, 40), {"BitsPerSample": 24, "SampleFormat": 3, "Predictor": 3}),
        ((17, 39, 3), {"PhotometricInterpretation": 6}),
    ]:
        files.append(built(shape, rows, **tags))
    indexed = built((9, 120), rows, PhotometricInterpretation=3, ColorMap=np.arange(768))
    image.decode(indexed, device, reduce=1)
    image.decode_batch(files, device)
    image.decode_batch([each[:-900] for each in files], device, partial=True)
    frame = frame_of(segments_of(DEEP[..., None]))
    image.read_dicom(dicom(DEEP[None], uid.RLELossless, 12, streams=[frame]), device)


def png(device):
    kinds = itertools.product(pngs.KINDS, (False, True))
    files = [pngs.made(seed, (70, 45), *kind, flag, flag)[0] for seed, (kind, flag) in enumerate(kinds)]
    files += [pngs.with_right_crcs(each[:-60] + b"\xff" * 9 + each[-51:]) for each in files[::5]]
    image.decode_batch(files, device, "return")
    image.decode_batch([each[:-50] for each in files], device, partial=True)
    on_gpu = mock.patch.object(PngDecoder, "is_quicker_on_host", lambda self, header: False)
    with on_gpu, mock.patch.multiple(bands, MIN_BYTES=0, BAND_BYTES=0):
        image.decode(files[1], device)


def decompressing(device):
    for codec in CODECS:
        streams = peer_of(codec).seeds(codec)[::4]
        streams += [each[:-9] + b"\xff" * 3 + each[-6:] for each in streams]
        for sizes in None, 2000:
            compression.decompress(streams, codec, device, sizes, "return")
    compression.decompress([peer_of("zstd").compress(bytes(range(251)) * 9000)], "zstd", device)
    noise = np.random.default_rng(0).integers(64, size=1 << 20, dtype=np.uint8).tobytes()
    compression.decompress([imagecodecs.zlib_encode(noise)], "zlib", device)  # A GPU cuts these into parts.
    compression.decompress([peer_of("lz4").frame(noise, options=3, step=1 << 16)], "lz4", device)
    compression.decompress([b"\2abc" * 150_000], "packbits", device)


def zarr_arrays(device):
    def stored(data, **options):
        return zarr.create_array({}, data=data, chunks=(40, 64), **options)

    wide, delta = DEEP.astype("i4"), {"name": "numcodecs.delta", "configuration": {"dtype": "<i4"}}
    for array in (
        stored(wide, filters=[delta], compressors=zarr.codecs.Crc32cCodec(), shards=(80, 64)),
        stored(wide, serializer=Htj2kCodec(bits=16), fill_value=1 << 20),
        stored(DEEP.astype(">u2"), zarr_format=2, order="F"),
    ):
        array.resize((99, 99))
        read(array, device=device), read(array, np.s_[::-3, 1:], device)


def encoding(device):
    pictures = [ib.to_device(pixels, device) for pixels in PICTURES]
    for options in {}, {"step": 0.02}, {"psnr": 35}:
        image.encode_batch(pictures[:2], "htj2k", **options)
    image.encode(ib.to_device(DEEP, device), "htj2k", levels=0, block=(32, 128))
    with ib.settings.override(fuse=False):
        image.encode_batch(pictures, "htj2k", step=0.02)


def recoding(device):
    pictures = [ib.to_device(pixels, device) for pixels in PICTURES]
    files = image.encode_batch(pictures, "j2k") + image.encode_batch(pictures[:1], "j2k", bpp=2, layers=2)
    for options in {"subsampling": "420"}, {"subsampling": "444", "optimize": True}:
        files += image.encode_batch(pictures, "jpeg", **options)
    image.transcode_batch(files, "htj2k", device)


def library(device):
    random = np.random.default_rng(0)

    def made(*shape, dtype="f4"):
        return ib.to_device(random.uniform(0, 9, shape).astype(dtype), device)

    for dtype in "i4", "f4", "i8":
        kernels.scan(made(30_011, dtype=dtype), made(30_011, dtype=dtype))
        kernels.sort(made(30_011, dtype=dtype), made(30_011, dtype=dtype))
    kernels.argsort(made(30_011, dtype="i4"), made(30_011))
    kernels.histogram(made(9, dtype="i4"), made(30_011, dtype="u1"))
    kernels.histogram(made(9, dtype="i4"), made(30_011), range=(1, 8))
    kernels.adamw(*(made(5001) for _ in range(4)), 2)
    # These two take larger tiles.
    kernels.transpose(made(1101, 1030, dtype="f2"), made(1030, 1101, dtype="f2"))
    kernels.reduce(made(2), made(2, 1_050_001))
    for (rows, columns), dtype in ((5, 4096), "f2"), ((131, 333), "f4"):
        x, y, z = (made(rows, columns, dtype=dtype) for _ in range(3))
        mean, rstd, labels = made(rows), made(rows), made(rows, dtype="i8")
        weight, dweight, dbias = (made(columns, dtype=dtype) for _ in range(3))
        kernels.reduce(mean, x)
        kernels.reduce(made(columns), x, axis=0)
        kernels.transpose(made(columns, rows, dtype=dtype), x)
        kernels.softmax(y, x)
        kernels.softmax_backward(z, x, y)
        kernels.layer_norm(y, mean, rstd, x, weight, dbias)
        kernels.layer_norm_backward(z, dweight, dbias, y, mean, rstd, x, weight)
        kernels.rms_norm(y, rstd, x, weight)
        kernels.rms_norm_backward(z, dweight, y, rstd, x, weight)
        kernels.cross_entropy(mean, rstd, x, labels)
        kernels.cross_entropy_backward(z, mean, rstd, x, labels)


def ones(device, *shape, dtype="f2"):
    return ib.to_device(np.ones(shape, dtype), device)


def tensor_cores(device):
    made = functools.partial(ones, device)
    for (m, k, n), dtype in ((70, 333, 99), "f2"), ((70, 200, 96), "f4"), ((1800, 328, 1848), "f2"):
        kernels.matmul(made(m, n, dtype=dtype), made(m, k, dtype=dtype), made(k, n, dtype=dtype), "tf32")
    kernels.matmul(*(made(70, 70, dtype="f4") for _ in range(3)))
    for width, causal in (64, False), (128, True):
        kernels.attention(*(made(1, 2, 300, width) for _ in range(4)), causal)


def language_models(device):
    made = functools.partial(ones, device)
    offsets = ib.to_device(np.int32([0, 5, 5, 170, 290]), device)
    packed = {"query_offsets": offsets, "key_offsets": offsets}
    for shape, key_shape, statistics, options in (
        ((1, 2, 300, 128), (1, 1, 333, 128), (1, 2, 300), {}),
        ((300, 2, 64), (333, 1, 64), (2, 300), packed),
    ):
        (dq, dout, out, q), (dk, dv, k, v) = ([made(*each) for _ in range(4)] for each in (shape, key_shape))
        logsumexp = made(*statistics, dtype="f4")
        kernels.attention(out, q, k, v, True, logsumexp=logsumexp, **options)
        kernels.attention_backward(dq, dk, dv, dout, out, logsumexp, q, k, v, causal=True, **options)
    kernels.matmul(made(3, 70, 96), made(3, 70, 40), made(40, 96), a_scale=made(70, 1), b_scale=made(1))
    kernels.matmul(made(3, 40), made(3, 5000), made(40, 5000).T, workspace=kernels.Workspace())
    kernels.matmul(made(1800, 1848), made(1800, 336, dtype="i1"), made(1848, 336, dtype="i1").T, a_scale=0.01)
    kernels.grouped_matmul(made(300, 4104), made(300, 88), made(4, 88, 4104), offsets[1:])


def producers(device):
    """Clusters with an odd number of blocks, clipped rows, a rotated loop, and a fault in a late round."""
    made, there = functools.partial(ones, device), functools.partial(ib.to_device, device=device)
    tall = made(401 * 128 - 5, 16)
    for columns in 8, 19:
        out = ib.partition(made(len(tall), columns), (128, 16))
        pipelined.matmul.tiled(256)(out, tall, made(columns, 16))
    pipelined.attention.tiled(256)(
        ib.partition(made(*tall.shape), (128, 16)), tall, made(72, 16), made(72, 16)
    )
    bounds = there(np.int32([[0, 1], [3, 90], [93, 100]]))
    pipelined.segments[(2, 3), 128](made(100, 16), made(100, 24), made(16, 24), bounds, 64)
    *arrays, pages = pipelined.paged_arguments(401, 128)
    pages[-1, -1] = 11
    with contextlib.suppress(ib.BoundsError):
        pipelined.paged[401, 256](*map(there, (*arrays, pages)), 128)
        ib.synchronize()


PARTS = {
    **{
        part.__name__: part
        for part in (
            decoding,
            conversions,
            containers,
            raster_codec,
            lossless_containers,
            png,
            decompressing,
            zarr_arrays,
            encoding,
            recoding,
            library,
            tensor_cores,
            language_models,
            producers,
        )
    },
    "corpus_jpeg2000": lambda device: decode_corpus(("ht", "part1", "jp2"), device),
    "corpus_others": lambda device: decode_corpus(("jpeg", "dicom", "field"), device),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"some of {', '.join(PARTS)}")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    with ib.profile() as profile:
        for name in options.parts:
            PARTS[name](options.device)
        ib.synchronize()
    print(*sorted({row.name for row in profile.rows if row.kind == "launch" and row.gpu_seconds}))
