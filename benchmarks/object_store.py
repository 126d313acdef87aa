"""An object store as slow as a cloud's: SeaweedFS behind a relay that delays, throttles and counts.

with object_store(folder) as store:
    url = store.upload(clicks, "clicks")
    subprocess.run(["flinkml-opt", "train", "--input", url, *store.flags], env=store.environment)
    print(store.take_traffic())
"""

import contextlib
import os
import re
import socket
import socketserver
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from flinkml_opt import storage
from scripts import stores

DELAY_SECONDS = 0.025
BYTES_PER_SECOND = 90e6
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) \S+ HTTP/1\.[01]\r\n")
_FORBIDDEN = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


@dataclass
class Traffic:
    """Bytes count all that passes, headers too."""

    methods: Counter[str] = field(default_factory=Counter)
    bytes_up: int = 0
    bytes_down: int = 0

    @property
    def requests(self) -> int:
        return self.methods.total()


class Relay(socketserver.ThreadingTCPServer):
    """Passes plain HTTP on to a port of this machine."""

    daemon_threads = True
    request_queue_size = 512
    # While this is set, every request is answered with 403.
    forbidding = False

    def __init__(self, port: int, delay: float, bytes_per_second: float) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self._target, self._delay, self._speed = ("127.0.0.1", port), delay, bytes_per_second
        self._traffic, self._counting = Traffic(), threading.Lock()

    def take_traffic(self) -> Traffic:
        """What has passed since the last call."""
        with self._counting:
            taken, self._traffic = self._traffic, Traffic()
        return taken

    def finish_request(self, request, client_address) -> None:
        with socket.create_connection(self._target) as server:
            answers = threading.Thread(target=self._pass_on, args=(server, request, False), daemon=True)
            answers.start()
            self._pass_on(request, server, True)
            answers.join()

    def _pass_on(self, source: socket.socket, sink: socket.socket, up: bool) -> None:
        due = 0.0
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                # A client awaits each answer, so a request starts with a read.
                request = _REQUEST.match(data) if up else None
                with self._counting:
                    self._traffic.bytes_up += len(data) * up
                    self._traffic.bytes_down += len(data) * (not up)
                    if request:
                        self._traffic.methods[request[1].decode()] += 1
                if request and self.forbidding:
                    source.sendall(_FORBIDDEN)
                if up and self.forbidding:
                    continue
                if request:
                    time.sleep(self._delay)
                # A sleep that lasted too long is made up for, but no idle time.
                due = max(due, time.monotonic() - 0.002) + len(data) / self._speed
                time.sleep(max(due - time.monotonic(), 0))
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def relay(port: int, delay: float = DELAY_SECONDS, speed: float = BYTES_PER_SECOND) -> Iterator[Relay]:
    with Relay(port, delay, speed) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class ObjectStore:
    def __init__(self, direct: stores.Store, relay: Relay) -> None:
        slow = stores.s3_at(relay.port)
        self.root, self.flags = slow.root, slow.flags
        self.endpoint, self.key, self.secret = slow.options["s3_endpoint_url"], stores.KEY, stores.SECRET
        self.environment = {**os.environ, **slow.environment}
        self.take_traffic = relay.take_traffic
        self._direct = storage.Settings(direct.options)

    def upload(self, path: Path, name: str) -> str:
        """Copy a file or a folder in, past the relay, and return its URL."""
        url = storage.join(self.root, name)
        with storage.using(self._direct):
            for file in storage.list_files(str(path)) if path.is_dir() else storage.list_inputs([path]):
                with storage.atomic_write(url + file.path.removeprefix(str(path))) as stream:
                    stream.write(Path(file.path).read_bytes())
        return url

    def remove(self, url: str) -> None:
        with storage.using(self._direct):
            storage.remove(url)


@contextlib.contextmanager
def object_store(
    folder: Path, delay: float = DELAY_SECONDS, speed: float = BYTES_PER_SECOND
) -> Iterator[ObjectStore]:
    """`folder` gets the store's data and its log."""
    folder.mkdir(parents=True, exist_ok=True)
    with stores.seaweedfs(folder) as direct, relay(direct.port, delay, speed) as slow:
        yield ObjectStore(direct, slow)
