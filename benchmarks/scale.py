"""Time and peak memory of a whole run on a simulated shop of the paper's size.

python benchmarks/scale.py [--events 50000000] [--articles 1600000] [--outfits 10000] [--max-seconds 600]

One further user has `--longest` events, copies of others' from the first and the last days.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from afra.schemas.model_card import newest_version, read_card

AFRA = str(Path(sys.executable).with_name("afra"))


def add_long_history(events: Path, count: int) -> None:
    days = sorted(events.glob("????-??-??.parquet"))
    rows = pa.concat_tables(
        pq.read_table(day) for day in days[: -(-count // pq.read_metadata(days[0]).num_rows)] or days[:1]
    )
    rows = pa.concat_tables([pq.read_table(days[-1]).slice(0, count // 100), rows]).slice(0, count)
    user = pa.repeat("crawler", len(rows)).cast(rows["user_id"].type)
    pq.write_table(rows.set_column(rows.column_names.index("user_id"), "user_id", user), events / "crawler.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    sizes = {"events": 50_000_000, "articles": 1_600_000, "outfits": 10_000, "days": 60}
    for name, default in {**sizes, "longest": 1_000_000, "max-seconds": 600}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--models", default="afra,popularity", metavar="A,B")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the shop and the run's output there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        shop, output = (Path(arguments.keep or scratch, name) for name in ("shop", "out"))
        flags = [f"--{name}={getattr(arguments, name)}" for name in sizes]
        subprocess.run([AFRA, "simulate", str(shop), *flags], check=True, stdout=sys.stderr)
        add_long_history(shop / "events", arguments.longest)
        caps = [f"--set=models.{name}.max_seconds={arguments.max_seconds}" for name in arguments.models.split(",")]
        started = time.perf_counter()
        command = [AFRA, "run", str(shop / "afra.yaml"), "--output", str(output), f"--models={arguments.models}", *caps]
        _, status, stats = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
        figures = {"exit_status": os.waitstatus_to_exitcode(status), "run_seconds": time.perf_counter() - started}
        figures["peak_gb"] = stats.ru_maxrss / 2**20
        for name, model in json.loads((output / "metrics.json").read_text())["models"].items():
            figures[name] = {"train_seconds": model["train_seconds"], "ndcg@10": model["realtime"]["all"]["ndcg@10"]}
        first, *_, last = read_card(newest_version(UPath(output, "evaluated/afra"))).training.curve
        figures["step_ms"] = 1000 * (last.seconds - first.seconds) / (last.step - first.step)
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
