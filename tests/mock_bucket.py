"""Cloud Storage in memory, for TensorFlow's own gs:// client.

That client's hosts are fixed, so this is a proxy on localhost that answers in their place.
It forwards nothing.
"""

import collections
import contextlib
import datetime
import http.server
import itertools
import json
import re
import ssl
import threading
import urllib.parse

import trustme

HOSTS = ("www.googleapis.com", "storage.googleapis.com")
_generations = itertools.count(1)


class Bucket(http.server.ThreadingHTTPServer):
    """It is gs://bucket."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.listings = {}, {}
        self.bytes_sent = collections.Counter()  # by object
        self.other_hosts = []
        authority, self.tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(*HOSTS).configure_cert(self.tls)
        authority.cert_pem.write_to_path(folder / "authority.pem")
        proxy = f"http://127.0.0.1:{self.server_port}"
        self.environment = {
            **dict.fromkeys(("http_proxy", "https_proxy"), proxy),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), ""),
            "CURL_CA_BUNDLE": str(folder / "authority.pem"),
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        }

    def put(self, name, content):
        now = datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.000Z")
        self.objects[name] = content
        self.listings[name] = {
            "size": str(len(content)),
            "generation": str(next(_generations)),
            "updated": now,
        }


@contextlib.contextmanager
def serving(folder):
    with Bucket(folder) as bucket:
        threading.Thread(target=bucket.serve_forever, daemon=True).start()
        try:
            yield bucket
        finally:
            bucket.shutdown()
    assert not bucket.other_hosts


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_CONNECT(self):
        if self.path.partition(":")[0] not in HOSTS:
            self._refuse()
            return
        self.send_response(200)
        self.end_headers()
        self.request = self.server.tls.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.close_connection = False

    def do_GET(self):
        path, query = self._parsed()
        objects = self.server.objects
        if "://" in self.path:
            return self._refuse()
        if path == "/storage/v1/b/bucket":
            return self._reply(200, {})
        if path == "/storage/v1/b/bucket/o":
            return self._reply(200, self._list(query.get("prefix", ""), "delimiter" in query))
        name = re.sub("^(/storage/v1/b/bucket/o|/bucket)/", "", path)
        if name not in objects:
            return self._reply(404, {})
        if path.startswith("/storage/"):
            return self._reply(200, self.server.listings[name])
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        content = objects[name][first : last + 1]
        self.server.bytes_sent[name] += len(content)
        return self._reply(206 if content else 416, content)

    def do_POST(self):
        path, query = self._parsed()
        list(self._chunks())
        if copy := re.fullmatch("/storage/v1/b/bucket/o/(.+)/rewriteTo/b/bucket/o/(.+)", path):
            if copy[1] not in self.server.objects:
                return self._reply(404, {})
            self.server.put(copy[2], self.server.objects[copy[1]])
            return self._reply(200, {"done": True})
        if query["uploadType"] == "media":  # a folder
            self.server.put(query["name"], b"")
        return self._reply(200, {}, Location=f"https://{HOSTS[0]}{self.path}")

    def do_PUT(self):
        self.server.put(self._parsed()[1]["name"], b"".join(self._chunks()))
        self._reply(200, {})

    def do_DELETE(self):
        name = self._parsed()[0].removeprefix("/storage/v1/b/bucket/o/")
        self._reply(404 if self.server.objects.pop(name, None) is None else 200, {})

    def log_message(self, *_):
        pass

    def _chunks(self):
        size = self.headers["Transfer-Encoding"] == "chunked"
        while size:
            size = int(self.rfile.readline(), 16)
            yield self.rfile.read(size + 2)[:-2]

    def _list(self, prefix, is_one_level):
        names = sorted(name for name in [*self.server.objects] if name.startswith(prefix))
        deeper = [name for name in names if is_one_level and "/" in name[len(prefix) :]]
        return {
            "items": [{"name": name} for name in names if name not in deeper],
            "prefixes": sorted({name[: name.index("/", len(prefix)) + 1] for name in deeper}),
        }

    def _parsed(self):
        url = urllib.parse.urlsplit(self.path)
        return urllib.parse.unquote(url.path), dict(urllib.parse.parse_qsl(url.query))

    def _refuse(self):
        self.server.other_hosts.append(self.path)
        self._reply(403, {})

    def _reply(self, code, content, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(code)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
