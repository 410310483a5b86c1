"""How fast pushed models answer: through the SavedModel, in batch lists, and through `afra serve`.

    python benchmarks/serving.py OUTPUT CONFIG [--seconds 60]

OUTPUT is the output folder of a run of CONFIG. Run nothing else meanwhile.
"""

import argparse
import asyncio
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import aiohttp
import numpy as np
from upath import UPath

from afra.components.batch.lists import write_lists
from afra.components.sequence_gen.generate import generate
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.serving.client import Recommender

EVENTS, CLIENTS, CALLS = 100, 16, 500


def median_ms(call: Callable[[], object], calls: int = CALLS) -> float:
    call()
    took = []
    for _ in range(calls):
        started = time.perf_counter()
        call()
        took.append(time.perf_counter() - started)
    return 1000 * float(np.median(took))


def request_for(dataset: Dataset) -> dict:
    catalogue = dataset.catalogue
    ids = catalogue.target.ids.take(np.random.default_rng(0).integers(len(catalogue.target), size=EVENTS))
    return {"item_id": ids.to_pylist(), "entity": [catalogue.target.name] * EVENTS}


async def load(url: str, body: bytes, clients: int, seconds: float) -> dict:
    took: list[float] = []
    statuses: list[int] = []

    async def client(session: aiohttp.ClientSession) -> None:
        end = time.perf_counter() + seconds
        while (started := time.perf_counter()) < end:
            async with session.post(url, data=body) as reply:
                await reply.read()
            took.append(time.perf_counter() - started)
            statuses.append(reply.status)

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    errors = sum(status != 200 for status in statuses)
    return {"median_ms": 1000 * float(np.median(took)), "per_second": len(took) / seconds, "errors": errors}


def through_rest(model: Path, request: dict, seconds: float) -> dict:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(Path(sys.executable).with_name("afra")), "serve", str(model), f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()  # type: ignore[union-attr]  # it prints its URL when it is ready
            url, body = f"http://127.0.0.1:{port}/v1/models/{model.name}:classify", json.dumps({"examples": [request]})
            return {
                f"{n} clients": asyncio.run(load(url, body.encode(), n, s)) for n, s in ((1, 3), (CLIENTS, seconds))
            }
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("config")
    parser.add_argument("--seconds", type=float, default=60, help=f"of {CLIENTS} clients on the first model")
    arguments = parser.parse_args()
    config = load_config(arguments.config)
    with tempfile.TemporaryDirectory() as folder:
        dataset = Dataset(UPath(folder, "dataset"))
        users, request = generate(config, dataset).users, request_for(dataset)
        for number, path in enumerate(sorted((arguments.output / "evaluated").iterdir())):
            model = Recommender(path)
            message = [model.encode(request)]
            figures = {"model": path.name, "request_ms": median_ms(lambda m=model, one=message: m.run(one))}
            if number == 0:
                started = time.perf_counter()
                write_lists(UPath(path), dataset, UPath(folder, "lists.parquet"), 30)
                figures["lists_per_second"] = users / (time.perf_counter() - started)
                figures |= through_rest(path, request, arguments.seconds)
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
