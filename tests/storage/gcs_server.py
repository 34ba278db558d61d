"""The part of Google Cloud Storage's JSON API that reads, lists, writes and deletes objects.

Written from the documented protocol, with its preconditions, which the emulator on PyPI ignores.
Run as `python gcs_server.py PORT PAGE_SIZE`. Only the bucket `lake` exists.
"""

import base64
import hashlib
import itertools
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

ROUTE = re.compile(r"(/upload|/download)?/storage/v1/b/([^/]+)/o(?:/(.+))?")
objects, sessions = {}, {}
numbers = itertools.count(1_700_000_000_000_001)
lock = threading.Lock()


class Refusal(Exception):
    pass


def require(name, query):
    """Generation 0 stands for an absent object."""
    generation = objects[name][0]["generation"] if name in objects else "0"
    if query.get("ifGenerationMatch", generation) != generation:
        raise Refusal(412, "The precondition does not hold.")


def store(resource, data, query):
    md5 = base64.b64encode(hashlib.md5(data).digest()).decode()
    if resource.get("md5Hash", md5) != md5:
        raise Refusal(400, "The MD5 is not that of the data.")
    with lock:
        require(resource["name"], query)
        generation = str(next(numbers))
        etag = base64.b64encode(generation.encode()).decode()
        resource |= {"size": str(len(data)), "generation": generation, "etag": etag, "md5Hash": md5}
        objects[resource["name"]] = resource, data
    return resource


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=()):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def serve(self):
        path, _, query = self.path.partition("?")
        query, route = dict(parse_qsl(query)), ROUTE.fullmatch(path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            if self.headers.get("Authorization") != "Bearer dummy-token":
                raise Refusal(401, "The token is not valid.")
            if not route or route[2] != "lake":
                raise Refusal(404, "There is no such bucket.")
            if route[1] == "/upload":
                self.upload(query, body)
            elif route[3]:
                self.one(unquote(route[3]), query)
            else:
                self.listing(query)
        except Refusal as refusal:
            status, message = refusal.args
            self.reply(status, {"error": {"code": status, "message": message}})

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def listing(self, query):
        prefix, after, size = query.get("prefix", ""), query.get("pageToken", ""), int(sys.argv[2])
        with lock:
            names = sorted(name for name in objects if name.startswith(prefix) and name > after)
            page = {"items": [objects[name][0] for name in names[:size]]}
        self.reply(200, page | ({"nextPageToken": names[size - 1]} if names[size:] else {}))

    def one(self, name, query):
        with lock:
            if name not in objects:
                raise Refusal(404, "There is no such object.")
            require(name, query)
            resource, data = objects.pop(name) if self.command == "DELETE" else objects[name]
        if self.command == "DELETE":
            return self.reply(204)
        if query.get("alt") != "media":
            return self.reply(200, resource)
        headers = {"X-Goog-Generation": resource["generation"]}
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return self.reply(200, data, headers)
        first, last = int(span[1]), min(int(span[2]), len(data) - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return self.reply(206, memoryview(data)[first : last + 1], headers)

    def upload(self, query, body):
        if "upload_id" in query:
            return self.chunk(sessions[query["upload_id"]], body)
        if query["uploadType"] == "multipart":
            _, described, content, _ = (b"\r\n" + body).split(b"\r\n" + body[: body.index(b"\r")])
            resource = json.loads(described.partition(b"\r\n\r\n")[2])
            return self.reply(200, store(resource, content.partition(b"\r\n\r\n")[2], query))
        resource, name = json.loads(body), str(next(numbers))
        require(resource["name"], query)
        sessions[name] = resource, bytearray(), query
        location = f"http://{self.headers['Host']}{self.path}&upload_id={name}"
        return self.reply(200, b"", {"Location": location})

    def chunk(self, session, body):
        """The precondition is judged again when the last byte is there."""
        resource, data, query = session
        if "generation" in resource:
            return self.reply(200, resource)
        first, total = re.fullmatch(
            r"bytes (\d+|\*).*/(.+)", self.headers["Content-Range"]
        ).groups()
        if first != "*":
            data[int(first) :] = body
        if total == str(len(data)):
            return self.reply(200, store(resource, data, query))
        return self.reply(308, b"", {"Range": f"bytes=0-{len(data) - 1}"} if data else {})


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
