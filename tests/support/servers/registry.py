"""A schema registry on loopback, for confluent-kafka's serializers and for panstream."""

import json
import re
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import UUID

from confluent_kafka.schema_registry import SchemaRegistryClient


class MockRegistry:
    def __init__(self, tls: ssl.SSLContext | None = None):
        self.schemas, self.subjects = [], {}
        # The path of each GET. Serializers only POST.
        self.asked = []
        # What a GET must carry in its Authorization header.
        self.authorization = None
        # By path, or "*" for all: a status and a body, or "hang up".
        self.failures = {}
        self.delay_seconds = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self))
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def client(self):
        return SchemaRegistryClient({"url": self.url})

    def register(self, subject, schema, **details):
        entry = {"schema": schema, **details}
        if entry not in self.schemas:
            self.schemas.append(entry)
        id_, versions = self.schemas.index(entry) + 1, self.subjects.setdefault(subject, [])
        if id_ not in versions:
            versions.append(id_)
        return (
            entry
            | {"id": id_, "subject": subject, "version": versions.index(id_) + 1}
            | {"guid": str(UUID(int=id_))}
        )

    def get(self, path, query, authorization):
        self.asked.append(path)
        time.sleep(self.delay_seconds)
        if failure := self.failures.get(path) or self.failures.get("*"):
            return failure
        if self.authorization and authorization != self.authorization:
            return 401, {"error_code": 401, "message": f"{authorization} is not allowed"}
        if "format" in query:  # as Confluent 7 answers for Avro
            return 500, {"error_code": 500, "message": "Unsupported format"}
        if path == "/subjects":
            return 200, list(self.subjects)
        if match := re.fullmatch(r"/schemas/(ids|guids)/([\w-]+)", path):
            id_ = int(match[2]) if match[1] == "ids" else UUID(match[2]).int
            context = query.get("subject", [""])[0]
            for subject, ids in self.subjects.items():
                if id_ in ids and (subject.startswith(context) if context else subject[0] != ":"):
                    return 200, self.schemas[id_ - 1]
            return 404, {"error_code": 40403, "message": "Schema not found"}
        if match := re.fullmatch(r"/subjects/([^/]+)/versions", path):
            if ids := self.subjects.get(unquote(match[1])):
                return 200, list(range(1, len(ids) + 1))
            return 404, {"error_code": 40401, "message": "Subject not found"}
        if match := re.fullmatch(r"/subjects/([^/]+)/versions/(\d+|latest)", path):
            subject, version = unquote(match[1]), int(match[2].replace("latest", "0"))
            if subject not in self.subjects:
                return 404, {"error_code": 40401, "message": "Subject not found"}
            id_ = self.subjects[subject][version - 1]
            version = self.subjects[subject].index(id_) + 1
            names = {"id": id_, "guid": str(UUID(int=id_)), "subject": subject, "version": version}
            return 200, self.schemas[id_ - 1] | names
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


def _handler(registry):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = urlsplit(self.path).path
            if path.startswith("/associations"):  # a serializer's question, not panstream's
                return self._send(200, [])
            answer = registry.get(
                path, parse_qs(urlsplit(self.path).query), self.headers["Authorization"]
            )
            return None if answer == "hang up" else self._send(*answer)

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            subject = unquote(urlsplit(self.path).path.split("/")[2])
            self._send(200, registry.register(subject, **body))

        def _send(self, status, body):
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    return Handler
