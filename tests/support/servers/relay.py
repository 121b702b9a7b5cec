"""Passes TCP from one loopback port to another, so that a test can see or cut the connections."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port, target_port):
        self.answers = []
        self._target = ("127.0.0.1", target_port)
        self._server = socket.create_server(("127.0.0.1", port))
        self._sockets = []

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for end in sockets:
            with end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._server.accept()
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                for arguments in [(near, far, []), (far, near, self.answers)]:
                    threading.Thread(target=self._copy, args=arguments, daemon=True).start()

    def _copy(self, source, target, seen):
        with suppress(OSError):
            while chunk := source.recv(1 << 20):
                seen.append(chunk)
                target.sendall(chunk)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with self._server, suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        self.cut()
