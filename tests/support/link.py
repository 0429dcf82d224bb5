"""A TCP link on loopback. It is a balancer that picks a server for each connection, and it can be slow or dead."""

import contextlib
import socket
import threading
import time


class Link:
    """New connections go to `port`. `rate` is in bytes a second towards the clients, shared by all connections."""

    def __init__(self, url):
        self.port = port_of(url)
        self.rate = None
        self.connections = 0
        self.alive = threading.Event()  # while it is cleared, nothing gets through and nothing is refused
        self.alive.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = {self._listener}
        self._turn = threading.Lock()
        self.url = f"{url.rpartition(':')[0]}:{self._listener.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._close(*self._sockets)
        self.alive.set()

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            self.connections += 1
            threading.Thread(target=self._serve, args=[client, self.port], daemon=True).start()

    def _serve(self, client, port):
        try:
            server = socket.create_connection(("127.0.0.1", port))
        except OSError:
            client.close()
            return
        self._sockets |= {client, server}
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self._copy, args=[client, server, False], daemon=True).start()
        self._copy(server, client, True)

    def _copy(self, source, target, is_limited):
        with contextlib.suppress(OSError):
            while chunk := source.recv(1000 if is_limited and self.rate else 65536):
                self.alive.wait()
                if is_limited and (rate := self.rate):
                    with self._turn:
                        time.sleep(len(chunk) / rate)
                target.sendall(chunk)
        self.alive.wait()
        self._close(source, target)

    def _close(self, *sockets):
        for each in sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
            self._sockets.discard(each)


def port_of(url):
    return int(url.rpartition(":")[2])
