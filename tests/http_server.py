"""A local HTTP server for tests and benchmarks, with delays, faults and a count of what it sends.

    with Server({"a.tif": data}, delay=0.03) as server:      # or Server(folder)
        server.faults += [503, "cut"]                        # one for each of the next requests
        read(server.url("a.tif"))
        server.requests, server.bytes_sent, server.most_at_once

`python http_server.py FOLDER DELAY` prints its address, and serves until its standard input ends.
`GET /?counts` gives the requests and the bytes since it was last asked, as JSON.
"""

import contextlib
import email.utils
import gzip
import html
import json
import re
import socket
import sys
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote


class Request(NamedTuple):
    method: str
    target: str
    """The path and the query, as they were sent."""
    headers: dict


class Server(ThreadingHTTPServer):
    """Serves a folder, or a dict of names and bytes. Either may change while it runs, as may the attributes.

    A fault is None, a status, a pair of a status and headers, a function that is called before the reply, or:
    "drop" closes the connection; "stall" never replies; "cut" closes it halfway through the body; "short"
    sends half the body with a Content-Length to match; "half" sends the first half of the range and says so;
    "shifted" sends another range and says so; "whole" ignores the range.
    """

    request_queue_size = 1024
    block_on_close = False

    def __init__(self, files, delay=0.0, **attributes):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.delay, self.faults = files, delay, []
        self.fault = None
        """The fault of every request for which `faults` has none left."""
        self.allows_head, self.gzips, self.validators = True, False, ("ETag", "Last-Modified")
        self.query = self.authorization = self.busy_above = None
        """The query and the header without which a request is refused, and the requests it takes at once."""
        assert set(attributes) <= set(vars(self))
        vars(self).update(attributes)
        self.lock, self.stopped = threading.Lock(), threading.Event()
        self.at_once, self.connections = 0, set()
        self.reset()

    def reset(self):
        """Start the counts again. `bytes_sent` counts the bodies."""
        self.requests, self.bytes_sent, self.most_at_once = [], 0, 0

    def url(self, name=""):
        return f"http://127.0.0.1:{self.server_port}/{quote(name)}" + (f"?{self.query}" if self.query else "")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def find(self, name):
        """Return a file's size, tag, time and a function that reads it; a folder's entries; or None."""
        if isinstance(self.files, dict):
            if (data := self.files.get(name)) is not None:
                tag = zlib.crc32(data)
                return len(data), tag, tag % 10**9, lambda start, end: data[start:end]
            prefix = f"{name}/".lstrip("/")
            inner = [each[len(prefix) :] for each in self.files if each.startswith(prefix)]
            return sorted({"".join(each.partition("/")[:2]) for each in inner}) or None
        path = Path(self.files, name)
        if ".." in path.parts or not path.exists():
            return None
        if path.is_dir():
            return sorted(each.name + "/" * each.is_dir() for each in path.iterdir())

        def read(start, end):
            with path.open("rb") as file:
                file.seek(start)
                return file.read(end - start)

        status = path.stat()
        return status.st_size, status.st_mtime_ns, status.st_mtime, read


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        if self.path == "/?counts":
            counts = json.dumps({"requests": len(server.requests), "bytes": server.bytes_sent}).encode()
            self._send(200, {}, counts, is_counted=False)
            return server.reset()
        with server.lock:
            server.requests.append(Request(self.command, self.path, dict(self.headers)))
            fault = server.faults.pop(0) if server.faults else server.fault
            if server.busy_above and server.at_once >= server.busy_above:
                fault = 503
            server.at_once += (is_served := fault != 503)
            server.most_at_once = max(server.most_at_once, server.at_once)
        time.sleep(server.delay * is_served)
        with server.lock:
            server.at_once -= is_served
        self._reply(fault() if callable(fault) else fault)

    do_HEAD = do_GET

    def _reply(self, fault):
        server, (path, _, query) = self.server, self.path.partition("?")
        if fault in ("drop", "stall"):
            self.close_connection = True
            return fault == "stall" and server.stopped.wait()
        if isinstance(fault, int | tuple):
            return self._send(*(fault if isinstance(fault, tuple) else (fault, {})), self.path.encode())
        if (
            (self.command == "HEAD" and not server.allows_head)
            or server.query not in (None, query)
            or server.authorization not in (None, self.headers["Authorization"])
        ):
            return self._send(403, {}, self.path.encode())
        if (found := server.find(unquote(path).strip("/"))) is None:
            return self._send(404, {}, self.path.encode())
        if not isinstance(found, list):
            return self._send_file(fault, *found)
        if not path.endswith("/"):
            return self._send(301, {"Location": f"{path}/" + f"?{query}" * bool(query)}, b"")
        links = ["../", "?C=N;O=D", *map(quote, found)]
        page = "".join(f'<a href="{html.escape(link)}">link</a>\n' for link in links)
        return self._send(200, {"Content-Type": "text/html"}, page.encode())

    def _send_file(self, fault, size, tag, modified, read):
        validators = {"ETag": f'"{tag:x}"', "Last-Modified": email.utils.formatdate(modified, usegmt=True)}
        headers = {name: validators[name] for name in self.server.validators} | {"Accept-Ranges": "bytes"}
        if self.server.gzips:  # Like an object store, it serves ranges of the encoded bytes to every client.
            encoded = gzip.compress(read(0, size), 1, mtime=0)
            size, read, headers["Content-Encoding"] = len(encoded), lambda a, b: encoded[a:b], "gzip"
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        status, start, end = 200, 0, size
        if asked and fault != "whole":
            status, start = 206, int(asked[1]) if asked[1] else max(size - int(asked[2]), 0)
            end = min(int(asked[2]) + 1, size) if all(asked.groups()) else size
            if start >= size:
                return self._send(416, {"Content-Range": f"bytes */{size}"}, b"")
            start, end = start + (fault == "shifted"), (start + end + 1) // 2 if fault == "half" else end
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        if self.command == "HEAD" or fault == "cut":
            headers["Content-Length"], self.close_connection = end - start, fault == "cut"
        if self.command == "HEAD" or fault in ("cut", "short"):
            end = start if self.command == "HEAD" else (start + end) // 2
        return self._send(status, headers, read(start, end))

    def _send(self, status, headers, body, is_counted=True):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        if self.command != "HEAD":
            with self.server.lock:
                self.server.bytes_sent += len(body) * is_counted
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


if __name__ == "__main__":
    with Server(sys.argv[1], float(sys.argv[2])) as running:
        print(running.url(), flush=True)
        sys.stdin.read()
