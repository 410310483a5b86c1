"""A run's time other than training, and a refresh's, by the clock and in CPU seconds.

python benchmarks/overhead.py CONFIG [--afra PATH] [-- FLAGS OF RUN AND REFRESH]

The second refresh has a changed serving rule, which costs what changed stock does. `--afra` names another
installation's command, to compare two side by side.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed(*command: str) -> dict[str, float]:
    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    started, used = time.perf_counter(), cpu()
    if (status := subprocess.run(command, stdout=sys.stderr).returncode) not in (0, 3):  # 3 is the gate's refusal
        sys.exit(status)
    return {"seconds": round(time.perf_counter() - started, 1), "cpu_seconds": round(cpu() - used, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("--afra", default=str(Path(sys.executable).with_name("afra")))
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as output:
        common = (arguments.config, "--output", output, *(flag for flag in flags if flag != "--"))
        run = timed(arguments.afra, "run", *common)
        models = json.loads(Path(output, "metrics.json").read_text())["models"].values()
        run["seconds_other_than_training"] = round(run["seconds"] - sum(one["train_seconds"] for one in models), 1)
        figures = {"run": run, "unchanged_refresh": timed(arguments.afra, "refresh", *common)}
        figures["changed_refresh"] = timed(arguments.afra, "refresh", *common, "--set=recommend.half_life_days=365")
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
