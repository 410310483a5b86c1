"""Times `afra serve` from another process, with many users stored.

    python benchmarks/service.py OUTPUT [--store redis://localhost/9]
    python benchmarks/service.py OUTPUT --users 20000 --requests 500 --calls 200 --mixed-seconds 20    # a short run

OUTPUT is a run's output. Its first model and its log are copied, and it is left as it is. A Redis database should be
empty, and is left full. The users and their events are made up, over the model's own items. Prints one JSON object.
"""

import argparse
import http.client
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from upath import UPath

from afra.schemas.dataset import Dataset
from afra.schemas.model_card import versions

CALL_EVENTS = 100
MIXED_REQUESTS, MIXED_CALLS, MIXED_STOCK = 100, 20, 1  # a second
SWITCHES = 3


class Client:
    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def call(self, path: str, body: bytes | None = None) -> bytes:
        self._connection.request("POST" if body else "GET", path, body)
        reply = self._connection.getresponse()
        text = reply.read()
        if reply.status != 200:
            raise RuntimeError(f"{path} answered {reply.status}: {text[:200]!r}")
        return text

    def milliseconds(self, path: str, body: bytes) -> float:
        start = time.perf_counter()
        self.call(path, body)
        return 1_000 * (time.perf_counter() - start)

    def metrics(self) -> dict[str, float]:
        families = text_string_to_metric_families(self.call("/metrics").decode())
        return {sample.name: sample.value for family in families for sample in family.samples}


class Traffic:
    """Bodies of calls. An item's chance falls with its rank, as in a shop."""

    def __init__(self, model: Path, users: int) -> None:
        target = Dataset(UPath(model) / "assets.extra").catalogue.target
        self._ids, self._entity, self._users = np.array(target.ids.to_pylist()), target.name, users

    def events(self, rng: np.random.Generator, users: np.ndarray | None = None) -> bytes:
        users = rng.integers(self._users, size=CALL_EVENTS) if users is None else users
        items = self._ids[(len(self._ids) ** rng.random(len(users))).astype(int) - 1].tolist()
        shared = {"entity": self._entity, "timestamp": int(time.time())}
        pairs = zip(users.tolist(), items, strict=True)
        return msgspec.json.encode({"events": [{"user_id": f"u{u}", "item_id": item, **shared} for u, item in pairs]})

    def request(self, rng: np.random.Generator) -> bytes:
        return msgspec.json.encode({"user_id": f"u{rng.integers(self._users)}", "k": 10})

    def stock(self, rng: np.random.Generator) -> bytes:
        item = {"item_id": str(rng.choice(self._ids)), "available": bool(rng.integers(2))}
        return msgspec.json.encode({"items": [item]})


@contextmanager
def serving(folder: Path, store: str | None) -> Iterator[int]:
    command = [str(Path(sys.executable).with_name("afra")), "serve", str(folder), "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AFRA_")}
    command += ["--store", store] if store else []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            assert server.stdout
            yield urlsplit(server.stdout.readline()).port or sys.exit("afra serve did not start")
        finally:
            server.terminate()


def percentiles(milliseconds: list[float]) -> dict[str, float]:
    median, p99 = np.percentile(milliseconds, [50, 99]).round(2).tolist()
    return {"median_ms": median, "p99_ms": p99}


def time_requests(client: Client, traffic: Traffic, rng: np.random.Generator, count: int) -> dict[str, float]:
    """One after another. Each follows an event, so nothing that is cached from the request before can serve it."""
    took, cpu = [], client.metrics()["process_cpu_seconds_total"]
    for _ in range(count):
        client.call("/v1/events", traffic.events(rng, rng.integers(1_000, size=1)))
        took.append(client.milliseconds("/v1/recommend", traffic.request(rng)))
    cpu = client.metrics()["process_cpu_seconds_total"] - cpu
    return percentiles(took) | {"server_cpu_ms_with_its_event": round(1_000 * cpu / count, 2)}


def time_events(client: Client, traffic: Traffic, rng: np.random.Generator, calls: int) -> dict[str, float]:
    """One call after another, each of 100 users drawn from all that are stored."""
    bodies = [traffic.events(rng) for _ in range(calls)]
    cpu, start = client.metrics()["process_cpu_seconds_total"], time.perf_counter()
    took = [client.milliseconds("/v1/events", body) for body in bodies]
    rate = calls * CALL_EVENTS / (time.perf_counter() - start)
    cpu = client.metrics()["process_cpu_seconds_total"] - cpu
    return {"per_second": round(rate), **percentiles(took), "server_cpu_ms_per_call": round(1_000 * cpu / calls, 2)}


def mixed_load(port: int, traffic: Traffic, folder: Path, model: Path, seconds: int) -> dict[str, Any]:
    """Requests, events and stock at steady rates, while new runs push a version and a log."""
    start, errors = time.monotonic(), []

    def paced(path: str, make: Callable[[np.random.Generator], bytes], rate: int) -> list[float]:
        client, rng, took = Client(port), np.random.default_rng(rate), []
        while (elapsed := time.monotonic() - start) < seconds:
            time.sleep(max(len(took) / rate - elapsed, 0))
            try:
                took.append(client.milliseconds(path, make(rng)))
            except (OSError, RuntimeError, http.client.HTTPException) as error:
                errors.append(str(error))
                client = Client(port)
        return took

    with ThreadPoolExecutor(3) as pool:
        requests = pool.submit(paced, "/v1/recommend", traffic.request, MIXED_REQUESTS)
        calls = pool.submit(paced, "/v1/events", traffic.events, MIXED_CALLS)
        stock = pool.submit(paced, "/v1/items", traffic.stock, MIXED_STOCK)
        watcher, memory, served = Client(port), [], set()
        for stretch in range(SWITCHES + 1):
            for parent in (folder / "log", model.parent) if stretch else ():
                newest = Path(versions(UPath(parent))[-1].path)
                shutil.copytree(newest, folder / "staged").rename(parent / str(int(newest.name) + 1))
            samples = []
            while not samples or time.monotonic() - start < seconds * (stretch + 1) / (SWITCHES + 1):
                time.sleep(1)
                metrics = watcher.metrics()
                samples.append(metrics["process_resident_memory_bytes"])
                served.add(metrics["afra_model_version"])
            memory.append(round(statistics.median(samples) / 2**20))
    return {
        "seconds": seconds,
        "requests": len(requests.result()),
        "events": len(calls.result()) * CALL_EVENTS,
        "stock_changes": len(stock.result()),
        **percentiles(requests.result()),
        "errors": len(errors),
        "first_error": errors[0] if errors else None,
        "versions_served": len(served),
        "median_memory_mib_by_version": memory,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--store")
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--events-each", type=int, default=3)
    parser.add_argument("--requests", type=int, default=5_000)
    parser.add_argument("--calls", type=int, default=4_000, help="of 100 events")
    parser.add_argument("--mixed-seconds", type=int, default=300)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    name = next(iter(json.loads((options.output / "metrics.json").read_text())["models"]))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for part in ("log", f"serving/{name}"):
            model = Path(versions(UPath(options.output / part))[-1].path)
            model = shutil.copytree(model, folder / part / model.name)
        traffic = Traffic(model, options.users)
        with serving(folder, options.store) as port:
            client = Client(port)
            for _ in range(options.events_each):
                for users in np.array_split(rng.permutation(options.users), -(-options.users // 1_000)):
                    client.call("/v1/events", traffic.events(rng, users))
            time.sleep(2)  # for the hand-over to finish
            results: dict[str, Any] = {"users": options.users, "store": "redis" if options.store else "sqlite"}
            results["requests"] = time_requests(client, traffic, rng, options.requests)
            results["events"] = time_events(client, traffic, rng, options.calls)
            if options.mixed_seconds:
                results["mixed"] = mixed_load(port, traffic, folder, model, options.mixed_seconds)
        results["disk_mib"] = round(sum(path.stat().st_size for path in (folder / "live").rglob("*")) / 2**20)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
