"""Hugging Face's hub on localhost, with the statuses and headers that its client goes by."""

import collections
import hashlib
import http.server
import re
import urllib.parse


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.models = collections.defaultdict(dict)  # each revision's commit and files
        self.faults = {}  # by file name: a status, "gated" or "cut"
        self.is_mirror = False  # A mirror may give a status, and no code for it.

    def publish(self, name, folder, revision="main"):
        """Returns the commit."""
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.models[name] |= dict.fromkeys((revision, commit), (commit, files))
        return commit


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        if not (wanted := re.fullmatch("/(.+)/resolve/([^/]+)/(.+)", self.path)):
            return self._fail(404, None)
        model, revision, name = map(urllib.parse.unquote, wanted.groups())
        fault = self.server.faults.get(name, self.server.faults.get("*"))
        if isinstance(fault, int):
            return self._fail(fault, None)
        if fault == "gated":
            return self._fail(401, "GatedRepo")
        if model not in self.server.models:
            return self._fail(401, "RepoNotFound")
        if revision not in self.server.models[model]:
            return self._fail(404, "RevisionNotFound")
        commit, files = self.server.models[model][revision]
        if name not in files:
            return self._fail(404, "EntryNotFound", {"X-Repo-Commit": commit})
        content, etag = files[name], hashlib.sha1(files[name]).hexdigest()
        self._send(200, {"X-Repo-Commit": commit, "ETag": etag, "Content-Length": len(content)})
        return content[: len(content) // 2] if fault == "cut" else content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass

    def _fail(self, status, code, headers=None):
        told = {"X-Error-Code": code, **(headers or {})}
        self._send(status, told if code and not self.server.is_mirror else {})
        return b""

    def _send(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
