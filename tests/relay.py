"""A relay on loopback that stands for the way to a distant server.

with relay(server.port, seconds=0.02) as way:
    load(way.url(url))
way.round_trips
"""

import asyncio
import threading
from contextlib import contextmanager, suppress


class Relay:
    def __init__(self, port, seconds):
        self._behind, self._delay = port, seconds / 2
        self.port = self.connections = 0
        self.asked = []  # The start of what a client said, each time that it spoke anew.

    @property
    def round_trips(self):
        return len(self.asked)

    def url(self, url):
        return url.replace(f":{self._behind}/", f":{self.port}/")

    async def serve(self, client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._behind)
        self.connections += 1
        was_answered = True

        def ask(data):
            nonlocal was_answered
            if was_answered:
                self.asked.append(data[:2000])
            was_answered = False

        def answer(_):
            nonlocal was_answered
            was_answered = True

        await asyncio.gather(
            self._carry(client_reader, server_writer, ask),
            self._carry(server_reader, client_writer, answer),
        )

    async def _carry(self, reader, writer, note):
        """Every byte is late by the same time, however many there are."""
        loop, under_way = asyncio.get_running_loop(), asyncio.Queue(64)

        async def deliver():
            while (item := await under_way.get())[1]:
                await asyncio.sleep(item[0] - loop.time())
                with suppress(OSError):
                    writer.write(item[1])
                    await writer.drain()

        delivering = asyncio.create_task(deliver())
        try:
            with suppress(OSError):
                while data := await reader.read(1 << 20):
                    note(data)
                    await under_way.put((loop.time() + self._delay, data))
            await under_way.put((0, b""))
            await delivering
        finally:
            writer.close()


@contextmanager
def relay(port, seconds=0.0):
    """`seconds` is what a round trip takes."""
    way, ready, stopping = Relay(port, seconds), threading.Event(), []

    async def main():
        listener = await asyncio.start_server(way.serve, "127.0.0.1", 0, limit=1 << 20)
        way.port, stop = listener.sockets[0].getsockname()[1], asyncio.Event()
        loop = asyncio.get_running_loop()
        stopping.append(lambda: loop.call_soon_threadsafe(stop.set))
        ready.set()
        await stop.wait()
        listener.close()

    thread = threading.Thread(target=asyncio.run, args=[main()])
    thread.start()
    ready.wait()
    try:
        yield way
    finally:
        stopping[0]()
        thread.join()
