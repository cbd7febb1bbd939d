"""Computes the NDVI of a window from two remote bands: `python vegetation_index.py [RED_URL NIR_URL]`.

The bands are cloud-optimised GeoTIFF or JP2 files on one grid. Without them, the example serves two of its
own from this machine. It needs `inbounds[remote]`.
"""

import contextlib
import io
import math
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import tifffile

import inbounds as ib
from inbounds import image

SIDE = 512


@ib.kernel
def ndvi(out: ib.Array, red: ib.Array, infrared: ib.Array, nodata: ib.f32):
    i = ib.global_id()
    r, n = ib.f32(red[i]), ib.f32(infrared[i])
    out[i] = math.nan if nodata in (r, n) else (n - r) / (n + r)


def made_up_band(value):
    """A band of 10 m pixels in UTM zone 33N with an overview, whose left half has no data."""
    pixels = np.full((2048, 2048), value, np.uint16)
    pixels[:, :1024] = 0
    tags = [
        (33550, "d", 3, (10, 10, 0)),
        (33922, "d", 6, (0, 0, 0, 399_960, 5_000_040, 0)),
        (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)),
        (42113, "s", 0, "0"),
    ]
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(pixels, tile=(256, 256), extratags=tags, metadata=None)
        writer.write(pixels[::2, ::2], tile=(256, 256), subfiletype=1, metadata=None)
    return file.getvalue()


@contextlib.contextmanager
def served(files):
    """Serve ranges of some files, as an object store does, and give their URLs."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in files:
                self.send_response_only(404)
                self.end_headers()
                return
            data, (first, last) = files[self.path], map(int, re.findall(r"\d+", self.headers["Range"]))
            body = data[first : last + 1]
            self.send_response_only(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(data)}")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield [f"http://127.0.0.1:{server.server_port}{name}" for name in files]
        server.shutdown()


def central_index(red_url, infrared_url):
    """Only the tiles under the window are fetched, and the pixels stay on the device."""
    device = ib.device("auto")
    with image.open_slide(red_url) as red, image.open_slide(infrared_url) as infrared:
        assert (red.crs, red.transform) == (infrared.crs, infrared.transform), "the grids differ"
        top, left = ((side - SIDE) // 2 for side in red.levels[0].shape)
        window = top, left, top + SIDE, left + SIDE
        bands = [band.read_region(window, device=device).reshape(-1) for band in (red, infrared)]
    index = ib.empty(SIDE * SIDE, np.float32, device)
    ndvi.forall(len(index))(index, *bands, math.nan if red.nodata is None else red.nodata)
    index = index.numpy().reshape(SIDE, SIDE)
    a, b, c, d, e, f = red.transform
    corner = a * left + b * top + c, d * left + e * top + f
    print(f"The window from {corner} in {red.crs} has a mean NDVI of {np.nanmean(index):.3f}, on {device}")
    return index, corner


def main(*urls):
    if urls:
        central_index(*urls)
        return
    with served({"/red.tif": made_up_band(1000), "/nir.tif": made_up_band(3000)}) as urls:
        index, corner = central_index(*urls)
    assert np.isnan(index[:, : SIDE // 2]).all() and (index[:, SIDE // 2 :] == 0.5).all()
    assert corner == (407_640, 4_992_360)


if __name__ == "__main__":
    main(*sys.argv[1:3])
