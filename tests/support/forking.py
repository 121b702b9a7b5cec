"""Starts `panstream` processes by forking them from a server that has made the slow imports.

Importing takes a process more than a second, and forking takes a few hundredths of one. The child
is a real process with its own arguments, environment, folder and streams, and it enters the
command where a fresh one does. A daemon's server runs under the wiping allocator, as `run` would.
All workers of a test run share the servers, each of which runs this file.
"""

import atexit
import contextlib
import fcntl
import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

# Names the folder of the servers' sockets. Without it, as in a benchmark, nothing is forked.
FOLDER = "PANSTREAM_TEST_FORK_SERVERS"
_ENTER = "from panstream.cli.entry import main; main()"
_RESTART = "from panstream.state import allocator; allocator.restart_with_wiping()"
_WIPING_COMMANDS = ("run", "intrusion", "keeper")


class Forked(NamedTuple):
    """The `panstream` command, with code to run after the package's imports and before them."""

    planted: str = ""
    before_imports: str = ""


@contextlib.contextmanager
def fork_servers():
    """Lets this process and its children fork commands. The servers exit when it has ended."""
    with tempfile.TemporaryDirectory(prefix="forks-") as folder:
        os.environ[FOLDER] = folder
        with Path(folder, "alive").open("w") as alive:
            fcntl.flock(alive, fcntl.LOCK_EX)
            yield


def spawn(command, arguments, streams, cwd=None, env=None):
    """Starts a `Forked` command or a list of words, with these three files as standard streams."""
    arguments = list(map(str, arguments))
    if isinstance(command, Forked):
        wiping = bool(arguments) and arguments[0] in _WIPING_COMMANDS
        if folder := os.environ.get(FOLDER):
            request = [command.planted, arguments, str(cwd or Path.cwd()), dict(env or os.environ)]
            return Child(_connect(Path(folder), wiping, command.before_imports), request, streams)
        lines = [_RESTART * wiping, command.before_imports, command.planted, _ENTER]
        command = [sys.executable, "-c", "\n".join(lines)]
    stdin, stdout, stderr = streams
    return subprocess.Popen(
        [*command, *arguments], stdin=stdin, stdout=stdout, stderr=stderr, cwd=cwd, env=env
    )


class Child:
    """A forked process, with the methods of `subprocess.Popen`. It dies with its connection."""

    def __init__(self, connection, request, streams):
        self._connection, self._arguments, self.returncode = connection, request[1], None
        numbers = [item if isinstance(item, int) else item.fileno() for item in streams]
        socket.send_fds(connection, [b"\n"], numbers)
        connection.sendall(json.dumps(request).encode() + b"\n")
        self.pid = self._receive()

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            waiting = select.poll()
            waiting.register(self._connection, select.POLLIN)
            if not waiting.poll(timeout and 1000 * timeout):
                raise subprocess.TimeoutExpired(self._arguments, timeout)
            with self._connection:
                self.returncode = self._receive()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _receive(self):
        answer = self._connection.recv(4, socket.MSG_WAITALL)
        assert answer, "the fork server has ended"
        return int.from_bytes(answer, signed=True)


def _connect(folder, wiping, before_imports):
    """The first to need a server starts it."""
    path = folder / f"{'wiping' if wiping else 'plain'}-{zlib.crc32(before_imports.encode()):x}"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(path))
                listener.listen()
                command = [sys.executable, "-m", __name__, "wiping" * wiping, before_imports]
                root = Path(__file__).parents[2]
                server = subprocess.Popen(
                    command, stdin=listener, stdout=subprocess.DEVNULL, cwd=root, process_group=0
                )
                server.returncode = 0  # it outlives this worker, so nothing here waits for it
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    return connection


def _preload(wiping):
    """A daemon's server imports only what a daemon would, since tests scan its memory."""
    import panstream

    if wiping:
        names = [
            "cli.main",
            "cli.run",
            "cli.intrusion",
            "cli.keeper",
            "daemon.logs",
            "daemon.service",
        ]
        names = [f"panstream.{name}" for name in names]
    else:
        names = [module.name for module in pkgutil.walk_packages(panstream.__path__, "panstream.")]
    for name in names:
        if not name.endswith(("__main__", "libwiping")):
            with contextlib.suppress(ImportError):  # the command that needs it will say so
                importlib.import_module(name)


def _serve(listener):
    """Returns a request and its streams in each child. The server exits with the test run."""
    path, children = Path(listener.getsockname()), {}
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    with path.with_name("alive").open() as alive:
        while _is_locked(alive):
            ready = select.select([listener, woken, *children.values()], [], [], 1)[0]
            if woken in ready:
                woken.recv(4096)
            _reap(children, abandoned=ready)
            if listener not in ready:
                continue
            connection = listener.accept()[0]
            streams = socket.recv_fds(connection, 1, 3)[1]
            with connection.makefile() as lines:
                request = json.loads(lines.readline())
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for other in (listener, woken, waker, connection, *children.values()):
                    other.close()
                return request, streams
            children[pid] = connection
            with contextlib.suppress(OSError):
                connection.sendall(pid.to_bytes(4))
            for number in streams:
                os.close(number)
    for pid in children:
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def _is_locked(file):
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _reap(children, abandoned):
    """Tells each client how its child has ended, and kills a child whose client has gone."""
    for pid, connection in list(children.items()):
        if connection in abandoned:
            os.kill(pid, signal.SIGKILL)
        ended, status = os.waitpid(pid, 0 if connection in abandoned else os.WNOHANG)
        if ended:
            with children.pop(pid), contextlib.suppress(OSError):
                connection.sendall(os.waitstatus_to_exitcode(status).to_bytes(4, signed=True))


def _become(request, streams, wiping):
    """Gives the child what a fresh process would have been started with, and runs the command."""
    planted, arguments, cwd, environment = request
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment | ({"PANSTREAM_RESTARTED": str(os.getpid())} if wiping else {}))
    sys.argv = ["panstream", *arguments]
    exec(f"{planted}\n{_ENTER}", {})


def main():
    wiping, before_imports = sys.argv[1:]
    status = 1

    @atexit.register
    def leave():
        """Runs last. Freeing every module would only copy the pages that the child shares."""
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)

    if wiping:
        exec(_RESTART)
    gc.disable()
    exec(before_imports)
    _preload(wiping)
    gc.freeze()
    gc.enable()
    try:
        _become(*_serve(socket.socket(fileno=os.dup(0))), wiping)
        status = 0
    except SystemExit as exit_:
        status = exit_.code if isinstance(exit_.code, int) else int(exit_.code is not None)
        raise


if __name__ == "__main__":
    main()
