"""Events per second of SequenceGen on a generated log, with long histories and with short ones.

    python benchmarks/sequences.py [--events 5000000] [--baseline PROGRAM] [--query]

PROGRAM is a row-by-row Beam script to compare with. It is run as `python PROGRAM EVENTS.parquet TIME_COLUMN`, and
prints its events per second last. Neither figure includes starting Python and importing Beam.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from afra.data.sequences.generate import generate
from afra.schemas.config_file import parse_config
from afra.schemas.dataset import Dataset

HISTORIES = {"long": 150, "short": 7}  # mean events per user
ROW_GROUP = 500_000
START, SPAN = 1_700_000_000, 60 * 86_400


def write_log(path: Path, events: int, per_user: int, items: int) -> None:
    """Users and times are uniform and in no order, the hard case for sorting. Items are skewed."""
    random = np.random.default_rng(0)
    schema = pa.schema({"user_id": pa.string(), "item_id": pa.string(), "timestamp": pa.timestamp("ms")})
    with pq.ParquetWriter(path, schema) as writer:
        for done in range(0, events, ROW_GROUP):
            rows = min(ROW_GROUP, events - done)
            user = random.integers(events // per_user, size=rows) + 10**8
            item = (random.random(rows) ** 3 * items).astype(np.int64) + 10**6
            milliseconds = (START + random.integers(SPAN, size=rows)) * 1000
            writer.write_table(pa.table([user, item, milliseconds], schema.names).cast(schema))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--items", type=int, default=50_000)
    parser.add_argument("--histories", nargs="+", choices=HISTORIES, default=list(HISTORIES))
    parser.add_argument("--baseline", metavar="PROGRAM")
    parser.add_argument("--query", action="store_true", help="read the log through a query")
    arguments = parser.parse_args()
    for name in arguments.histories:
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "events.parquet")
            write_log(log, arguments.events, HISTORIES[name], arguments.items)
            query = "SELECT * FROM source WHERE item_id <> ''" if arguments.query else None
            config = parse_config({"events": {"path": str(log), "query": query}})
            started, cpu_started = time.perf_counter(), time.process_time()
            summary = generate(config, Dataset(UPath(folder, "dataset")))
            rate, cpu = summary.events / (time.perf_counter() - started), time.process_time() - cpu_started
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # of the process so far, on Linux
            line = f"{name} histories: {rate:,.0f} events/s, {cpu:.1f} s of CPU, peak {peak:.2f} GB"
            if arguments.baseline:
                printed = subprocess.check_output(
                    [sys.executable, arguments.baseline, str(log), "timestamp"], text=True
                )
                baseline = float(printed.split()[-1])
                line += f"; baseline {baseline:,.0f} events/s; {rate / baseline:.1f} times as fast"
            print(line, flush=True)


if __name__ == "__main__":
    main()
