"""Starts the service, in this process or as the command, and calls it over HTTP."""

import asyncio
import http.client
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import redis
from upath import UPath

from afra.serving.service.server import listening
from afra.serving.service.service import Service


class Server:
    def __init__(self, address, service=None, token=None):
        self.address, self.service, self.port = address, service, int(address.rpartition(":")[2])
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def call(self, method, path, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, data, self.headers if headers is None else headers)
            reply = connection.getresponse()
            is_json = reply.headers["Content-Type"] == "application/json"
            return reply.status, json.load(reply) if is_json else reply.read().decode()

    def ok(self, method, path, body=None):
        status, reply = self.call(method, path, body)
        assert status == 200, reply
        return reply

    def post(self, *events):
        return self.ok("POST", "/v1/events", {"events": events})

    def stock(self, **available):
        items = [{"item_id": item, "available": value} for item, value in available.items()]
        return self.ok("POST", "/v1/items", {"items": items})

    def ask(self, **request):
        return self.ok("POST", "/v1/recommend", request)

    def ids(self, **request):
        return [item["item_id"] for item in self.ask(**request)["items"]]

    def echoed(self, **request):
        """What the echo model was asked, with each field's values joined by commas."""
        return dict(item.split("=", 1) for item in self.ids(**request)[1:])

    def history(self, user_id=None, **request):
        return self.echoed(user_id=user_id, **request).get("item_id", "")

    def do_chores(self):
        self.service.writer.submit(int).result()
        self.service.follow_runs()
        self.service.keep_store()


@contextmanager
def running(folder, store=None, *, backend=None, token=None, poll_seconds=3600):
    """By default its chores wait for `do_chores`."""
    with closing(Service(UPath(folder), store, backend)) as service, closing(asyncio.new_event_loop()) as loop:
        server = listening(service, "127.0.0.1", 0, token, poll_seconds)
        address = loop.run_until_complete(server.__aenter__())
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield Server(address, service, token)
        finally:
            asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.run_until_complete(loop.shutdown_default_executor())


@contextmanager
def command(folder, store=None):
    words = [
        Path(sys.executable).with_name("afra"),
        "serve",
        folder,
        "--port",
        "0",
        *(["--store", store] if store else []),
    ]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, Server(process.stdout.readline().partition("/v1/")[0])
        finally:
            process.kill()


class RedisServer:
    """A real one on loopback, which keeps its data through a stop as compose.yaml's does."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.folder, self.url = folder, f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)

    def start(self):
        settings = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", self.folder, "--appendonly", "yes"]
        self.process = subprocess.Popen([shutil.which("redis-server"), *settings], stdout=subprocess.DEVNULL)
        while self.process.poll() is None:
            try:
                return self.client.ping()
            except redis.ConnectionError:
                time.sleep(0.02)
        raise RuntimeError("redis-server did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()
