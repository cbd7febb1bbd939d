"""The bytes of files at URLs, from servers and file systems that misbehave in each way that real ones do."""

import asyncio
import base64
import errno
import io
import pickle
import sys
import tarfile
import traceback
import zipfile
from pathlib import Path

import numpy as np
import pytest
from http_server import Server

from inbounds import image
from inbounds.batching.lazy_import import load
from inbounds.image.io.files import FileChangedError
from inbounds.image.io.source import open_source
from inbounds.image.io.urls import as_url, is_url, redact

fsspec = pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")

from fsspec.asyn import AsyncFileSystem  # noqa: E402

from inbounds.image.io.remote import file, file_systems, ranges, retries  # noqa: E402
from inbounds.image.io.remote.source import HEAD_BYTES, list_folder, list_siblings  # noqa: E402

DATA, OTHER = (np.random.default_rng(seed).bytes(300_000) for seed in (0, 1))
RANGES = [
    (100_000, 5000),
    (5, 10),
    (299_990, 100),
    (400_000, 9),
    (200_000, 0),
    (102_000, 9000),
    (16_000, 999),
]
SECRET = "s3cr3t"


def assert_reads(source, wanted=RANGES, data=DATA):
    found = source.read_ranges(*np.array(wanted).T)
    assert [bytes(each) for each in found] == [data[start : start + length] for start, length in wanted]


@pytest.fixture
def url(server):
    server.files["a"] = DATA
    return server.url("a")


class Store(AsyncFileSystem):
    """An object store as s3fs and gcsfs show one: it caches `info`, and its reads show no version."""

    protocol, cachable = "teststore", False
    data, faults, calls, cached = DATA, (), (), None

    async def _info(self, path, **_):
        Store.calls.append("info")
        Store.cached = Store.cached or {"type": "file", "size": len(Store.data), "ETag": hash(Store.data)}
        return Store.cached

    def invalidate_cache(self, path=None):
        Store.cached = None

    async def _cat_file(self, path, start=None, end=None):
        Store.calls.append("read")
        fault = Store.faults.pop(0) if Store.faults else None
        if isinstance(fault, Exception):
            raise fault
        await asyncio.sleep(5 * (fault == "stall"))
        return Store.data if fault == "whole" else Store.data[start : end - 2 * (fault == "short")]


@pytest.fixture
def store(server):
    fsspec.register_implementation("teststore", Store, clobber=True)
    Store.data, Store.faults, Store.calls = DATA, [], []
    return Store


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://me:pw@host:8/a.tif?sig=x#y", "https://host:8/a.tif"),
        ("https://token@host/a@b.tif", "https://host/a@b.tif"),
        ("https://me:p/w?#@x@host/a.tif", "https://host/a.tif"),
        ("http://[::1]:80/a@b.tif", "http://[::1]:80/a@b.tif"),
        ("zip://a.tif::sftp://me:pw@host/b.zip", "zip://a.tif::sftp://host/b.zip"),
        ("zip://a.tif::https://me@host/b.zip?k=v", "zip://a.tif::https://host/b.zip"),
        ("simplecache::s3://key:pw@bucket/a", "simplecache::s3://bucket/a"),
    ],
)
def test_a_url_is_shown_without_its_secrets(given, shown):
    assert is_url(given) and redact(given) == shown
    assert repr(pickle.loads(pickle.dumps(as_url(given, {"key": SECRET})))) == repr(shown)


@pytest.mark.parametrize("name", ["a::b", "zip::a", "*.bin", "a?b=c", "[a]", "c:/a", "http:/a", "./http://a"])
def test_an_odd_local_path_stays_local(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(DATA)
    source = open_source(name)
    assert not source.is_remote and source.name == redact(name) == name
    assert_reads(source)
    source.close()


def test_only_the_wanted_ranges_are_fetched_merged_and_concurrently(server, url):
    source = open_source(url)
    assert (source.size, len(server.requests), server.bytes_sent) == (len(DATA), 1, HEAD_BYTES)
    server.reset()
    server.delay = 0.1
    assert_reads(
        source, [(start + 1008 * k, 1000) for start in range(50_000, 250_000, 10_000) for k in (1, 0)]
    )
    assert (len(server.requests), server.bytes_sent) == (20, 20 * 2008)
    assert server.most_at_once > 10 and {each.method for each in server.requests} == {"GET"}


def test_merging_keeps_every_byte_and_wastes_few():
    random = np.random.default_rng(0)
    for count in (1, 2, 50, 3000):
        offsets, lengths = random.integers(1 << 28, size=count), random.integers(1, 40_000, count)
        runs = ranges.merge(offsets, lengths)
        owners = runs.offsets.searchsorted(offsets, "right") - 1
        assert (offsets + lengths <= (runs.offsets + runs.lengths)[owners]).all()
        assert runs.lengths.sum() <= 1.2 * lengths.sum()
    assert len(runs.offsets) < 0.7 * count
    requests = list(ranges.requests_for([(0, 10, 0), (90, 5 << 20, 10)], 100))
    assert len(requests) == 5 and requests[0][::2] == (100, 20)
    assert sum(length for _, length, _ in requests) == (5 << 20) - 10


def test_a_parser_that_reads_bit_by_bit_takes_few_requests(server, url):
    with open_source(url).as_file() as opened:
        assert b"".join(iter(lambda: opened.read(77), b"")) == DATA
    assert len(server.requests) <= 5 and server.bytes_sent == len(DATA)


@pytest.mark.parametrize("fault", [408, 429, 500, 502, 503, 504, "drop", "cut", "short", "half", "stall"])
def test_a_transient_fault_is_overcome(server, url, fault, monkeypatch):
    monkeypatch.setattr(retries, "SILENCE_SECONDS", 0.15 if fault == "stall" else 30)
    server.faults += [fault, None, fault, fault]
    assert_reads(open_source(url))
    assert not server.faults


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (400, OSError, "400 Bad Request"),
        (401, PermissionError, "401"),
        (403, PermissionError, "403"),
        (404, FileNotFoundError, "404"),
        (501, OSError, "501"),
        ("shifted", OSError, "for a range from byte 0"),
    ],
)
def test_a_lasting_fault_is_not_tried_again(server, url, fault, kind, message):
    server.fault = fault
    with pytest.raises(kind, match=message) as raised:
        open_source(url)
    assert len(server.requests) == 1 and raised.value.filename == url


def test_attempts_and_pauses_are_bounded(server, url, monkeypatch):
    source, pauses, sleep = open_source(url), [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: pauses.append(seconds) or sleep(0))
    server.reset()
    server.faults += [(503, {"Retry-After": "7"}), (429, {"Retry-After": "Fri, 31 Dec 2100 00:00:00 GMT"})]
    server.fault = "short"
    with pytest.raises(OSError, match="ended after 50 of 100 bytes, in the last of 7 attempts"):
        assert_reads(source, [(50_000, 100)])
    assert len(server.requests) == retries.ATTEMPTS
    assert pauses[:2] == [7, retries.MAX_PAUSE] and pauses[2:] == sorted(pauses[2:])


def test_a_server_that_takes_few_requests_at_once_gets_fewer(server, url):
    source = open_source(url)
    server.busy_above, server.delay = 3, 0.002
    assert_reads(source, [(start, 10) for start in range(20_000, 300_000, 2000)])


@pytest.mark.parametrize("is_from_the_start", [True, False])
@pytest.mark.parametrize("memory", [1000, 1 << 20])
def test_a_server_that_ignores_ranges_sends_the_file_once(
    server, url, is_from_the_start, memory, monkeypatch
):
    monkeypatch.setattr(file, "_MAX_MEMORY_BYTES", memory)
    server.fault, server.faults = "whole", [None] * (not is_from_the_start)
    assert_reads(source := open_source(url))
    assert sum("Range" not in each.headers for each in server.requests) == (not is_from_the_start)
    server.reset()
    assert_reads(source)
    assert source.read(200_000, 9) == DATA[200_000:200_009] and not server.requests


@pytest.mark.parametrize("attributes", [{"fault": "whole"}, {"gzips": True}])
def test_a_huge_file_without_ranges_is_refused(server, url, attributes, monkeypatch):
    monkeypatch.setattr(file, "MAX_COPY_BYTES", 100_000)
    vars(server).update(attributes)
    with pytest.raises(OSError, match=r"does not give ranges.*download it first"):
        open_source(url)


def test_a_content_encoding_is_undone_and_an_empty_file_is_empty(server, url):
    server.files["empty"] = b""
    assert_reads(open_source(server.url("empty")), data=b"")
    server.gzips = True
    assert_reads(open_source(url))


@pytest.mark.parametrize("fault", [None, "whole"])
@pytest.mark.parametrize(
    ("validators", "new"),
    [(["ETag"], OTHER), (["Last-Modified"], OTHER), ([], DATA + b"x"), ([], DATA[:20_000]), ([], None)],
    ids=["tag", "time", "longer", "shorter", "removed"],
)
def test_two_versions_are_never_mixed(server, url, validators, new, fault):
    server.validators = validators
    source = open_source(url)
    server.files["a"], server.fault = new, fault
    for read in (assert_reads, lambda source: source.read(100_000, 1)):
        with pytest.raises(FileChangedError):
            read(source)


def test_credentials_reach_the_server_as_they_were_written(server):
    server.files["a b*[1]"], server.allows_head = DATA, False
    server.query = "sig=a%2Fb%3d%7E&at=12%3A00::b"
    server.authorization = "Basic " + base64.b64encode(b"me:p@ss").decode()
    url = server.url("a b*[1]")
    assert_reads(open_source(url.replace("//", "//me:p%40ss@")))
    assert_reads(open_source(url, storage_options={"headers": {"Authorization": server.authorization}}))
    with pytest.raises(PermissionError):
        open_source(url)


def assert_keeps_the_secret(call, *arguments, **options):
    with pytest.raises((OSError, ValueError, ImportError)) as raised:
        call(*arguments, **options)
    error = raised.value
    assert SECRET not in "".join([*traceback.format_exception(error), repr(error), repr(vars(error))])
    assert SECRET.encode() not in pickle.dumps(error)
    assert error.__cause__ is error.__context__ is None
    return error


@pytest.mark.parametrize("fault", [403, 404, 500, "drop", "cut", "shifted", "loop", "bad link", None])
def test_no_error_holds_a_secret(server, url, fault):
    links = {"loop": f"/a?again={SECRET}2", "bad link": f"ftp://127.0.0.1/a?sig={SECRET}2"}
    server.fault = (302, {"Location": links[fault]}) if fault in links else fault
    signed = url.replace("//", f"//me:{SECRET}@") + f"?sig={SECRET}"
    for call in (image.decode, image.open_slide):
        assert assert_keeps_the_secret(call, signed).filename == url
    assert_keeps_the_secret(image.info, f"zip://a.jpg::{signed}")


def test_no_error_about_a_bad_url_or_option_holds_a_secret(server, url, store):
    with Server({}) as gone:
        pass
    assert isinstance(
        assert_keeps_the_secret(image.info, gone.url() + "?k=" + SECRET), ConnectionRefusedError
    )
    assert_keeps_the_secret(image.info, url.replace("//", f"//me:x/{SECRET}@"))
    assert_keeps_the_secret(image.info, url, storage_options={"headers": {"Authorization": f"{SECRET}\nx"}})
    assert "not known" in str(assert_keeps_the_secret(image.info, f"nonsense://me:{SECRET}@a/b"))
    store.faults.append(RuntimeError(f"the key {SECRET} is wrong"))
    error = assert_keeps_the_secret(image.info, "teststore://a/b", storage_options={"a": {"key": SECRET}})
    assert "RuntimeError: the key *** is wrong" in str(error)


def test_an_object_store_is_retried_and_checked(store, monkeypatch):
    monkeypatch.setattr(retries, "time_allowed", lambda size: 0.2)
    source = open_source("teststore://bucket/a")
    assert source.read(0, 100) == DATA[:100] and source.check_unchanged() is None
    assert store.calls == ["info", "read"]
    store.faults += [ConnectionResetError(), OSError(errno.EBUSY, "SlowDown"), "short", "stall"]
    assert_reads(source)
    store.faults.append(PermissionError("no"))
    with pytest.raises(PermissionError):
        assert_reads(source, RANGES[:1])
    store.faults, store.calls = ["whole"], []
    assert_reads(open_source("teststore://bucket/a"))
    assert store.calls.count("read") == 1
    store.data = OTHER
    with pytest.raises(FileChangedError):
        assert_reads(source)


def archive(kind, files):
    out = io.BytesIO()
    if kind.startswith("tar"):
        with tarfile.open(fileobj=out, mode=f"w:{kind[4:]}") as made:
            for name, data in files.items():
                (member := tarfile.TarInfo(name)).size = len(data)
                made.addfile(member, io.BytesIO(data))
    else:
        with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED * (kind == "deflated.zip")) as made:
            for name, data in files.items():
                made.writestr(name, data)
    return out.getvalue()


@pytest.mark.parametrize(
    "kind", ["memory", "file", "http", "zip", "deflated.zip", "tar", "tar.gz", "local.zip"]
)
def test_each_file_system_reads_lists_and_notices_a_change(server, tmp_path, kind, monkeypatch):
    monkeypatch.setattr(file_systems, "_MAX_SKIPPED_BYTES", 200_000)

    def write(data):
        files = {"d/[a]*": data, "d/a1": b"1", "d/.hidden": b"", "d/e/f": b"", "d2": b"2"}
        if kind == "http":
            server.files = files
            return server.url() + "{}"
        if kind in ("memory", "file"):
            fsspec.filesystem(kind).makedirs(f"{tmp_path}/d/e", exist_ok=True)
            for name, each in files.items():
                fsspec.filesystem(kind).pipe_file(f"{tmp_path}/{name}", each)
            return f"{kind}://{tmp_path}/{{}}"
        server.files[f"a.{kind}"] = archive(kind, files)
        (tmp_path / "a*.zip").write_bytes(server.files[f"a.{kind}"])
        place = f"{tmp_path}/a*.zip" if kind == "local.zip" else server.url(f"a.{kind}") + "?k=v"
        return ("tar" if "tar" in kind else "zip") + "://{}::" + place

    form = write(DATA)
    assert_reads(open_source(form.format("d/[a]*")))
    with pytest.raises(IsADirectoryError):
        open_source(form.format("d"))
    with pytest.raises(FileNotFoundError):
        open_source(form.format("d/a*"))
    assert sorted(open_source(each).size for each in list_folder(as_url(form.format("d")))) == [
        0,
        1,
        len(DATA),
    ]
    assert [open_source(each).size for each in list_siblings(as_url(form.format("d/[a]*")))] == [1]
    source = open_source(form.format("d/[a]*"))
    write(OTHER)
    try:
        assert_reads(source)
    except FileChangedError:
        return
    assert kind == "tar.gz"  # Opening it has read all of the old archive.


@pytest.mark.parametrize("library", ["fsspec", "aiohttp"])
def test_a_missing_library_is_named(url, library, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("inbounds.image.io.remote")]:
        monkeypatch.delitem(sys.modules, name) if library == "fsspec" or name.endswith("http") else None
    monkeypatch.setitem(sys.modules, library, None)
    load.cache_clear()
    with pytest.raises(ImportError, match=rf"needs the extra inbounds\[remote\].*{library}"):
        image.decode(url)


@pytest.mark.filterwarnings("ignore:.*[aA]uth.* is deprecated")
@pytest.mark.parametrize("cache", ["", "simplecache::"])
def test_a_redirect_keeps_its_spelling_and_gets_no_credential(server, cache):
    import aiohttp

    given = {"headers": {"X-Api-Key": SECRET, "Cookie": f"id={SECRET}", "User-Agent": "mine"}}
    given["client_kwargs"] = {"headers": {"Private-Token": SECRET}, "auth": aiohttp.BasicAuth("me", SECRET)}
    private = {"X-Api-Key", "Cookie", "Private-Token", "Authorization"}
    with Server({"a b": DATA}, query="key=a%2Fb&time=10%3A00") as other:
        server.faults = [(307, {"Location": "/moved?sig=a%2Fb"})]
        server.fault = 302, {"Location": other.url("a b").replace("%20", " ")}
        source = open_source(cache + server.url("a") + "?sig=c%2Fd", storage_options={"http": given})
        assert source.read(0, source.size) == DATA
    assert [each.target for each in server.requests[:2]] == ["/a?sig=c%2Fd", "/moved?sig=a%2Fb"]
    assert all(private <= each.headers.keys() for each in server.requests)
    assert not any(private & each.headers.keys() for each in other.requests)
    assert {each.headers["User-Agent"] for each in other.requests} == {"mine"}


def test_a_cache_does_not_hide_why_a_request_failed(server, url):
    for server.fault, kind in (403, PermissionError), (404, FileNotFoundError), (503, OSError):
        assert type(assert_keeps_the_secret(open_source, f"simplecache::{url}?sig={SECRET}")) is kind


def test_a_url_that_is_taken_for_a_path_keeps_its_secrets(url):
    signed = url.replace("//", f"//me:{SECRET}@") + f"?sig={SECRET}"
    for given in Path(signed), f" {signed}", f"/vsicurl/{signed}", f"/vsicurl?url={signed}" + "0" * 300:
        for call in image.open_slide, image.decode, lambda path: image.decode_batch([path] * 30):
            assert "taken for a local path" in str(assert_keeps_the_secret(call, given))
    options = {"headers": {"Authorization": SECRET.encode()}}
    assert_keeps_the_secret(image.info, url, storage_options=options)
