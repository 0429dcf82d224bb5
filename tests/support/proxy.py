"""An HTTP proxy on loopback. Whatever host it is asked for, it connects to that port on loopback."""

import asyncio
import base64
import contextlib
import re
import ssl
import threading


class Proxy:
    """`users` has, for each connection, the "name:password" that it came with, or ""."""

    def __init__(self, certificate, key):
        self.users = []
        self.heads = []
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate, key)
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self):
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        servers = [await asyncio.start_server(self._handle, "127.0.0.1", 0, ssl=tls) for tls in (None, self._tls)]
        self.address, self.secure_address = (f"127.0.0.1:{each.sockets[0].getsockname()[1]}" for each in servers)
        self._ready.set()
        await self._stop.wait()
        for server in servers:
            server.close()

    async def _handle(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            head = await reader.readuntil(b"\r\n\r\n")
            login = re.search(rb"(?i)proxy-authorization: basic (\S+)", head)
            self.heads.append(head.decode())
            self.users.append(base64.b64decode(login[1]).decode() if login else "")
            if self.users[-1].startswith("stranger"):
                writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
                return
            answers, requests = await asyncio.open_connection("127.0.0.1", int(re.search(rb":(\d+)", head)[1]))
            if head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                requests.write(head)
            await asyncio.gather(_copy(reader, requests), _copy(answers, writer))


async def _copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
