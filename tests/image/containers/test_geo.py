"""`crs`, `transform` and `nodata`, against rasterio."""

import io
import json
import math
import pickle
import re
import shutil
from importlib import resources

import numpy as np
import pytest
import tifffile
from http_server import Server

from inbounds import image

rasterio = pytest.importorskip("rasterio")
CRS, Affine = rasterio.crs.CRS, rasterio.Affine
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

NORTH_UP, TURNED = Affine(30, 0, 440720, 0, -20, 3751320), Affine(0.3, 0.1, 12, 0.05, -0.2, 47)
SCALE, TIE_POINTS, MATRIX = 33550, 33922, 34264
PLACED = {SCALE: (30, 20, 0), TIE_POINTS: (2, 3, 0, 440720, 3751320, 0)}


def written(path, crs=None, transform=NORTH_UP, dtype="uint8", size=(24, 40), tags=None, **options):
    options = {"driver": "GTiff", "compress": "deflate"} | options if path.suffix == ".tif" else options
    with rasterio.open(
        path,
        "w",
        height=size[0],
        width=size[1],
        count=1,
        dtype=dtype,
        crs=crs,
        transform=transform,
        **options,
    ) as file:
        file.update_tags(**tags or {})
    return path


def with_keys(path, keys, tags=PLACED, revision=0, nodata=None, dtype="u1", **options):
    """Write a file with just these keys, as writers other than GDAL do."""
    directory, doubles, text = [1, 1, revision, len(keys)], [], b""
    for key, value in sorted(keys.items()):
        if isinstance(value, str):
            directory += key, 34737, len(value.encode()) + 1, len(text)
            text += f"{value}|".encode()
        elif isinstance(value, int):
            directory += key, 0, 1, value
        else:
            directory += key, 34736, np.size(value), len(doubles)
            doubles += np.ravel(value).tolist()
    extra = [(tag, "d", len(values), values) for tag, values in {**tags, 34736: doubles}.items() if values]
    extra += [(34735, "H", len(directory), directory)] * bool(keys)
    extra += [(tag, "s", 0, value) for tag, value in ((34737, text), (42113, nodata)) if value]
    tifffile.imwrite(path, np.zeros((8, 8), dtype), compression="zlib", extratags=extra, **options)
    return path


def assert_as_rasterio(path):
    with image.open_slide(path) as slide, rasterio.open(path) as peer:
        crs, transform, nodata = peer.crs, tuple(peer.transform)[:6], peer.nodata
    assert (slide.crs and CRS.from_user_input(slide.crs)) == crs, (slide.crs, crs and crs.to_wkt())
    assert (slide.transform or (1, 0, 0, 0, 1, 0)) == pytest.approx(transform, rel=1e-14)
    assert slide.nodata == nodata or (math.isnan(slide.nodata) and math.isnan(nodata))
    return slide


def test_the_corpus(corpus):
    paths = [*(corpus / "more" / "geo").iterdir(), *(corpus / "field").glob("*.jp2")]
    assert len([assert_as_rasterio(path) for path in paths]) == 18


CODES = "EPSG:4326 EPSG:32633 EPSG:3857 EPSG:2263 EPSG:3035 EPSG:3031 EPSG:27572 EPSG:4979 EPSG:32618+5773"


@pytest.mark.parametrize("crs", CODES.split())
def test_a_code_stays_a_code(tmp_path, crs):
    assert assert_as_rasterio(written(tmp_path / "a.tif", crs)).crs == crs


USER_DEFINED = [
    "+proj=sinu +R=6371007.181",
    "+proj=aea +lat_0=23 +lon_0=-96 +lat_1=29.5 +lat_2=45.5 +datum=WGS84",
    "+proj=lcc +lat_0=42.5 +lon_0=-100 +lat_1=25 +lat_2=60 +x_0=300 +datum=NAD83 +units=us-ft",
    "+proj=lcc +lat_0=25 +lat_1=25 +lon_0=-95 +k_0=0.99 +R=6371229",
    "+proj=stere +lat_0=90 +lat_ts=70 +lon_0=-45 +a=6378273 +b=6356889.449",
    "+proj=stere +lat_0=-90 +k=0.97 +lon_0=10 +datum=WGS84",
    "+proj=utm +zone=33 +south +ellps=intl +towgs84=-87,-98,-121",
    "+proj=utm +zone=12 +datum=NAD27 +units=ft",
    "+proj=tmerc +lon_0=9 +k=0.9999 +x_0=1000 +y_0=-50 +ellps=bessel +to_meter=2.5",
    "+proj=tmerc +lon_0=29 +axis=wsu +ellps=WGS84",
    "+proj=merc +lat_ts=20 +lon_0=100 +datum=WGS84",
    "+proj=merc +k=0.997 +lon_0=110 +ellps=bessel +pm=jakarta",
    "+proj=laea +lat_0=90 +R=6371228",
    "+proj=cea +lat_ts=30 +lon_0=5 +datum=WGS84",
    "+proj=eqc +lat_ts=15 +lon_0=180 +R=3396190",
    "+proj=omerc +lat_0=4 +lonc=115 +alpha=53.3 +no_uoff +k=0.99984 +ellps=GRS80",
    "+proj=sterea +lat_0=52.1 +lon_0=5.4 +k=0.9999 +x_0=155000 +y_0=463000 +ellps=bessel",
    "+proj=moll +lon_0=10 +datum=WGS84",
    "+proj=longlat +ellps=krass",
    "ESRI:102003",
    'LOCAL_CS["A mine",UNIT["foot",0.3048]]',
]


@pytest.mark.parametrize("flavour", ["STANDARD", "ESRI_PE"])
def test_user_defined_systems(tmp_path, flavour):
    renamed = [
        re.sub(r",AUTHORITY[^\]]*\]\]$", "]", CRS.from_epsg(code).to_wkt()) for code in (27572, 29701, 3035)
    ]
    for number, crs in enumerate([*USER_DEFINED, *renamed]):
        path = written(tmp_path / f"{number}.tif", crs, geotiff_keys_flavor=flavour)
        assert assert_as_rasterio(path).crs, crs


PROJECTED = {1024: 1, 3072: 32767, 3074: 32767, 3076: 9001}
IMAGINE = (
    "IMAGINE GeoTIFF Support\nCopyright 1991 - 2005\n@(#)$RCSfile: egtf.c $ $Revision: 10.0 $\n"
    "Projection Name = State Plane\nUnits = {}\nGeoTIFF Units = meters"
)
TRANSVERSE = PROJECTED | {2048: 4269, 3075: 1, 3080: -111.0, 3082: 700000.0, 3092: 0.9999}
OTHER_WRITERS = {
    "no model type": {3072: 32611},
    "a code with its own parts": {1024: 1, 2048: 4269, 3072: 26911, 3076: 9001},
    "metres replaced by feet": {1024: 1, 3072: 26943, 3076: 9003},
    "UTM in feet": {1024: 1, 3072: 26910, 3076: 9002},
    "another datum": {1024: 1, 2048: 4267, 3072: 26911},
    "a state plane zone": {1024: 1, 2048: 4269, 3072: 32767, 3074: 10433, 3076: 9003},
    "a zone on a datum": {1024: 1, 2048: 32767, 2050: 6326, 3072: 32767, 3074: 16133},
    "a zone on an ellipsoid": {1024: 1, 2056: 7019, 3072: 32767, 3074: 16033, 3076: 9001},
    "Landsat's Albers": PROJECTED | {2048: 4326, 3075: 11, 3078: 29.5, 3079: 45.5, 3080: -96.0, 3081: 23.0},
    "a false origin": PROJECTED | {2048: 4258, 3075: 8, 3078: 35.0, 3079: 65.0, 3084: 10.0, 3086: 4e6},
    "MODIS": PROJECTED | {2048: 32767, 2057: 6371007.181, 2058: 6371007.181, 3075: 24, 3088: 0.0},
    "two axes": PROJECTED | {2057: 6378273.0, 2058: 6356889.449, 3075: 15, 3081: 70.0, 3095: -45.0},
    "a geographic datum": {1024: 2, 2048: 32767, 2050: 6269, 2054: 9102},
    "an old vertical key": {1024: 1, 3072: 32611, 4096: 5703},
    "quotes in a citation": PROJECTED | {1026: ' "é"],X[', 2049: "Datum = Mine", 2056: 7022, 3074: 16001},
    "only a raster type": {1025: 1},
    "a code with a datum": {1024: 1, 2050: 6269, 3072: 32611},
    "a code with a unit's size": {1024: 1, 3072: 32611, 3076: 32767, 3077: 0.3048},
    "a private code": {1024: 1, 3072: 60100, 3076: 9001},
    "IMAGINE's feet": {1024: 1, 1026: IMAGINE.format("feet"), 3072: 26943, 3076: 9001},
    "IMAGINE's own": TRANSVERSE | {1026: IMAGINE.format("international_feet")},
    "keys and ESRI's text": TRANSVERSE | {3073: 'ESRI PE String = LOCAL_CS["a"]'},
    "only a unit": {1025: 1, 3076: 9002},
}


@pytest.mark.parametrize("name", OTHER_WRITERS)
def test_the_keys_of_other_writers(tmp_path, name):
    assert_as_rasterio(with_keys(tmp_path / "a.tif", OTHER_WRITERS[name], byteorder=">", bigtiff=True))


def test_an_unknown_system_is_refused_and_the_rest_is_given(tmp_path):
    slide = image.open_slide(with_keys(tmp_path / "a.tif", PROJECTED | {2048: 4326, 3075: 2}))
    with pytest.raises(image.DecodeError, match="method 2, which is not known"):
        _ = slide.crs
    assert slide.transform == (30, 0, 440660, 0, -20, 3751380)


@pytest.mark.parametrize("raster_type", [1, 2])
def test_transforms(tmp_path, raster_type):
    matrix = 3, 1, 0, 100, 0.5, -2, 0, 900, *[0] * 7, 1
    points = 0, 0, 0, 10, 50, 0, 8, 0, 0, 11, 50, 0, 0, 8, 0, 10, 49, 0
    keys = {1024: 2, 1025: raster_type, 2048: 4326}
    for tags in PLACED, PLACED | {SCALE: (30, -20, 0)}, {MATRIX: matrix}, PLACED | {MATRIX: matrix}:
        assert assert_as_rasterio(with_keys(tmp_path / "a.tif", keys, tags)).transform
    controlled = assert_as_rasterio(with_keys(tmp_path / "a.tif", keys, {TIE_POINTS: points}))
    assert (controlled.crs, controlled.transform, controlled.level_transform(0)) == (None, None, None)


def test_the_transform_of_an_overview(tmp_path):
    path = written(tmp_path / "a.tif", "EPSG:4326", TURNED, size=(301, 523), tiled=True)
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2, 8])
    slide = pickle.loads(pickle.dumps(image.open_slide(path)))
    for level in 1, 2:
        with rasterio.open(path, overview_level=level - 1) as peer:
            assert slide.level_transform(level) == pytest.approx(tuple(peer.transform)[:6])


def test_nodata(tmp_path):
    cases = {
        "u1": ["0", "255", " 7 ", "-9999", "1.5", "nan"],
        "i2": ["-32768", "-3.2768e+04"],
        "f4": ["nan", "-inf", "-3.4e38", "-3.40282346639e+38", "-3.402823e+38", "0.1", "-9999,5", "-1.#INF"],
        "f8": ["0.1", "-1.7976931348623157e+308", "1.#QNAN"],
    }
    for dtype, texts in cases.items():
        for text in texts:
            assert_as_rasterio(with_keys(tmp_path / "a.tif", {}, nodata=text, dtype=dtype))
    for dtype, value in ("i8", -(2**63) + 1), ("u8", 2**64 - 1):
        assert (
            image.open_slide(with_keys(tmp_path / "a.tif", {}, nodata=str(value), dtype=dtype)).nodata
            == value
        )


def test_nodata_serves_as_fill(tmp_path):
    slide = image.open_slide(written(tmp_path / "a.tif", dtype="int16", nodata=-9999.0))
    assert (slide.read_region((-2, -2, 0, 0), fill=slide.nodata) == -9999).all()


def test_files_beside_the_image(tmp_path):
    path = with_keys(tmp_path / "a.tif", {}, {})
    assert assert_as_rasterio(path).transform is None
    (tmp_path / "a.tfw").write_text("2.5\r\n0.1\r\n0.2\r\n-2\r\n1000\r\n5000.5\r\n\r\n")
    assert assert_as_rasterio(path).transform[0] == 2.5
    with Server(tmp_path) as server:
        assert image.open_slide(server.url("a.tif")).transform == image.open_slide(path).transform
    assert assert_as_rasterio(with_keys(path, {3072: 32611})).transform[0] == 30
    (tmp_path / "a.tif.aux.xml").write_text(
        f"<PAMDataset><SRS>{CRS.from_epsg(3035).to_wkt()}</SRS><GeoTransform>1, 2, 0, 3, 0, -4</GeoTransform>"
        '<PAMRasterBand band="1"><NoDataValue>9.0E+00</NoDataValue></PAMRasterBand></PAMDataset>'
    )
    assert assert_as_rasterio(path).nodata == 9
    assert image.open_slide(io.BytesIO(path.read_bytes())).crs == "EPSG:32611"


def facts(url):
    with image.open_slide(url) as slide:
        mask = slide.mask
        assert (mask.crs, mask.transform, mask.nodata) == (slide.crs, slide.transform, None)
        return slide.crs, slide.transform, slide.nodata, slide.levels, mask.read_region().tobytes()


@pytest.mark.parametrize("name", ["a b.tif", "a.jp2"])
def test_files_beside_the_image_are_found_by_every_route(tmp_path, name):
    (folder := tmp_path / "d").mkdir()
    options = {"driver": "JP2OpenJPEG"} if "jp2" in name else {}
    path = written(folder / name, None if options else "EPSG:32633", None, "int16", **options)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False, TIFF_USE_OVR=True):
        if options:  # GDAL cannot update a JP2 file, but its mask is the same.
            with rasterio.open(other := written(tmp_path / "b.tif"), "r+") as file:
                file.write_mask(np.tri(24, 40, dtype=bool))
            shutil.move(f"{other}.msk", f"{path}.msk")
        else:
            with rasterio.open(path, "r+") as file:
                file.write_mask(np.tri(24, 40, dtype=bool))
                file.build_overviews([2])
    path.with_suffix(".wld").write_text("2 0 0 -2 1001 4999")
    (folder / f"{name}.aux.xml").write_text(
        "<PAMDataset><SRS>EPSG:3035</SRS>"
        '<PAMRasterBand band="1"><NoDataValue>-9999</NoDataValue></PAMRasterBand></PAMDataset>'
    )
    expected = facts(path)
    assert expected[:3] == ("EPSG:3035", (2, 0, 1000, 0, -2, 5000), -9999)
    assert expected[4] == (255 * np.tri(24, 40, dtype="u1")).tobytes() and (options or len(expected[3]) == 2)
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "d")
    with Server(tmp_path) as server:
        plain, zipped = server.url(f"d/{name}"), f"zip://d/{name}::"
        for url in f"file://{path}", zipped + archive, zipped + server.url("all.zip"), plain, f"{plain}#top":
            assert facts(url) == expected, url
        server.query = "sig=a%2Fb"
        for cache in "", "simplecache::":
            assert facts(cache + server.url(f"d/{name}")) == expected


@pytest.mark.parametrize("reply", [400, 403, "page", "image"])
def test_what_servers_say_of_a_missing_file(tmp_path, reply):
    data = written(tmp_path / "a.tif", "EPSG:32633").read_bytes()
    with Server({"a.tif": data}) as server:
        if isinstance(reply, int):
            server.faults, server.fault = [None], reply
        else:
            other = data if reply == "image" else b"<!DOCTYPE html><p>Welcome"
            server.files |= {f"a.tif.{suffix}": other for suffix in ("ovr", "msk", "aux.xml")}
        slide = image.open_slide(server.url("a.tif"))
        assert not any(each.target.endswith(("msk", "xml")) for each in server.requests)
        assert (len(slide.levels), slide.mask, slide.crs) == (1, None, "EPSG:32633")


@pytest.mark.parametrize("name", ["a.tif", "a.jp2"])
def test_nodata_under_a_palette(tmp_path, name):
    classes = np.repeat(np.uint8([[1, 2, 3, 3]]), 8, axis=1).repeat(32, axis=0)
    with rasterio.open(path := tmp_path / "a.tif", "w", "GTiff", 32, 32, 1, dtype="uint8", nodata=3) as file:
        file.write_colormap(1, {1: (3, 3, 3), 2: (255, 0, 9), 3: (255, 0, 249)})
        file.write(classes, 1)
    if name == "a.jp2":
        options = {"reversible": True, "quality": 100}
        pytest.importorskip("rasterio.shutil").copy(path, path := tmp_path / name, "JP2OpenJPEG", **options)
    slide, stored = image.open_slide(path), image.open_slide(path, color="rgb")
    assert (slide.nodata[:3], stored.nodata, stored.photometric) == ((255, 0, 249), 3, "palette")
    padded = np.asarray(slide.read_region((0, 0, 32, 33), fill=slide.nodata))
    assert np.array_equal((padded == slide.nodata).all(-1), np.pad(classes == 3, ((0, 0), (0, 1)), "edge"))
    assert np.array_equal(stored.read_region(), classes)
    assert np.array_equal(slide.read_region(color="rgb"), classes)
    assert slide.thumbnail(4)[0, :, :3].tolist() == [[3, 3, 3], [255, 0, 9], [255, 0, 249], [255, 0, 249]]


def test_nodata_is_inverted_with_the_samples(tmp_path):
    path = with_keys(tmp_path / "a.tif", {}, nodata="0", photometric="miniswhite")
    for color, value in (None, 255), ("rgb", 0):
        slide = image.open_slide(path, color=color)
        assert slide.nodata == value and (slide.read_region() == value).all()


def test_tifffile_warns_of_nodata_only_to_its_own_users(tmp_path, caplog):
    path = with_keys(tmp_path / "a.tif", {}, nodata="-1")
    assert image.open_slide(path).nodata is None and not caplog.records
    tifffile.imread(path)
    assert "GDAL_NODATA" in caplog.text


@pytest.mark.parametrize("options", [{}, {"profile": "BASELINE"}], ids=["tag", "aux.xml"])
def test_what_the_bands_measure(tmp_path, options):
    with rasterio.open(path := tmp_path / "a.tif", "w", "GTiff", 8, 8, 3, dtype="uint16", **options) as file:
        file.write(np.arange(3, dtype="u2").repeat(64).reshape(3, 8, 8))
        file.scales, file.offsets, file.descriptions = (1e-4, 1, 2.5), (-0.1, 0, 7), ("R&D <é>", None, "nir")
    with image.open_slide(path) as slide, rasterio.open(path) as peer:
        assert (slide.scales, slide.offsets) == (peer.scales, peer.offsets) and slide.scales[0] == 1e-4
        assert slide.band_names == peer.descriptions
        assert slide.read_region(bands=["nir", 1])[0, 0].tolist() == [2, 1]


BOXES = {
    "GeoJP2": {"gmljp2": False},
    "GMLJP2": {"geojp2": False},
    "GMLJP2 2": {"geojp2": False, "gmljp2v2_def": "YES"},
    "after the codestream": {"jpx": False, "geoboxes_after_jp2c": True},
}


@pytest.mark.parametrize("boxes", BOXES)
def test_jp2(tmp_path, boxes):
    systems = ["EPSG:32629", "EPSG:4326", "EPSG:3035", "EPSG:31467", "EPSG:3031", "EPSG:32661"]
    systems += ["EPSG:9518", "EPSG:7415"] * ("GML" in boxes)
    for crs in systems + USER_DEFINED[:2] * ("GML" not in boxes):
        for transform in NORTH_UP, TURNED:
            with rasterio.Env(GDAL_PAM_ENABLED=False):
                path = written(tmp_path / "a.jp2", crs, transform, driver="JP2OpenJPEG", **BOXES[boxes])
            assert assert_as_rasterio(path).transform[::4] == pytest.approx((transform.a, transform.e))


def test_the_tables_are_those_of_the_data_set():
    from image.epsg_tables import tables

    ours = json.loads(resources.files("inbounds.image.containers.geo").joinpath("epsg.json").read_text())
    theirs = json.loads(json.dumps(tables()))
    for name in "units", "ellipsoids", "meridians":  # Later versions only add rows to these.
        assert len(shared := ours[name].keys() & theirs[name].keys()) > 10
        assert all(ours[name][code][1:] == pytest.approx(theirs[name][code][1:]) for code in shared)


def test_gdals_own_notations_are_explained():
    with pytest.raises(image.DecodeError, match="virtual raster"):
        image.open_slide(b'<VRTDataset rasterXSize="8" rasterYSize="8"/>')
    with pytest.raises(OSError, match="zip://MEMBER::ARCHIVE"):
        image.open_slide("zip://a.zip!b.tif")
