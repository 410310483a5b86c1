"""The demo's ending, with a model that needs no training time."""

import shlex

import pyarrow.parquet as pq

from tests.pipeline.harness import Started, afra, metrics

QUICK_DEMO = """
from afra.cli import demo, main

demo.CAPS = ("models={afra: {kind: item_knn}}", "evaluation.diagnostics=false")
main.main()
"""


def test_the_demo_ends_with_metrics_named_outfits_and_a_command_that_works(tmp_path):
    out = tmp_path / "my demo"
    (tmp_path / "quick.py").write_text(QUICK_DEMO)
    shown = Started(tmp_path / "quick.py", "demo", "--output", out).wait().expect(0).out
    assert f"{metrics(out)['afra']['realtime']['all']['ndcg@10']:.4f}" in shown

    outfits = pq.read_table(out / "shop" / "outfits.parquet").to_pydict()
    names = dict(zip(outfits["item_id"], outfits["name"], strict=True))
    rows = [line.split() for line in shown.splitlines() if line.strip().endswith("%")]
    assert len(rows) == 5 and all(" ".join(row[1:-1]) == names[row[0]] for row in rows)

    [command] = [shlex.split(line) for line in shown.splitlines() if " recommend " in line]
    assert len(names.keys() & set(afra(*command[1:]).expect(0).out.split())) == 5
