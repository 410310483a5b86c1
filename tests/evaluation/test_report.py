import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from afra.evaluation.diagnostics import study
from afra.schemas.model_card import EMBEDDINGS, CurvePoint, Training
from tests.evaluation.shop import CONFIG, COUNT, OUTFITS, listed, popular, shop_events, successor

TEXT = r"<b id='shop'>$\frac{$ {{ 7*7 }}</b> 靴 & co"
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
PROBE = """<script>addEventListener("load", () => { document.title = JSON.stringify({
  headline: document.querySelector("main h1").innerText,
  images: [...document.images].map(image => image.naturalWidth > 0),
  elementsOfTheShop: document.querySelectorAll("#shop").length,
  overflow: document.documentElement.scrollWidth > innerWidth,
  deadLinks: [...document.links].filter(link => !document.querySelector(link.hash)).length,
}) })</script>"""


@pytest.fixture(scope="module")
def odd_shop(make_shop, tmp_path_factory):
    """Markup wherever the shop's own text can get into the page."""
    positions = tmp_path_factory.mktemp("positions") / "positions.csv"
    pd.DataFrame({"position": [1, 2, 4], "n": 1000, "ordered": [400, 200, 100]}).to_csv(positions, index=False)
    events = shop_events().replace({"country": {"DE": TEXT}, "action": {"save": TEXT}})
    events.loc[0, "timestamp"] = TEXT
    outfits = OUTFITS.assign(name=TEXT + " long" * 40, category=OUTFITS.category + TEXT, **{TEXT: OUTFITS.creator})
    outfit = CONFIG["entities"]["outfit"] | {"categorical": ["category", TEXT]}
    evaluation = {"min_cases": 1, "positions": {"path": str(positions), "shown": "n"}}
    return make_shop(events, outfits, name=TEXT, entities={"article": {}, "outfit": outfit}, evaluation=evaluation)


def report(shop, stage, monkeypatch, rule=successor):
    monkeypatch.setattr(study, "lay_out", lambda points: points[:, :2])
    curve = [CurvePoint(10, 1.0, 3.0, None), CurvePoint(20, 2.0, 2.0, 0.3)]
    model = stage.export(rule, training=Training(steps=20, curve=curve))
    vectors = np.random.default_rng(0).normal(size=(COUNT, 8)).astype(np.float32)
    pq.write_table(pa.table({"id": OUTFITS.item_id, "embedding": list(vectors)}), str(model / EMBEDDINGS))
    unchecked = stage.export(popular, "ltr", training=Training(curve=[CurvePoint(n, 1.0, 3.0, None) for n in (1, 2)]))
    return stage.evaluate(shop, {"afra": stage.served(rule)}, afra=model, ltr=unchecked), stage.report()


def test_the_page_holds_the_figures_and_the_shops_text_as_text(odd_shop, stage, monkeypatch):
    metrics, page = report(odd_shop, stage, monkeypatch)
    figures = metrics.models["afra"].realtime["all"]
    assert figures["fitted_ndcg@30"] == pytest.approx(figures["mrr@30"])  # the planted exponent is 1
    assert page.index("afra passed the gate") < page.index(f"<b>{figures['ndcg@10']:.4f}</b>")
    assert "ltr was refused" in page
    assert "Popularity does better" not in page
    assert "<b id=" not in page
    for section in ("customers", "embeddings", "data"):
        assert TEXT in html.unescape(page.split(f'<section id="{section}">')[1].split("</section>")[0])
    assert {address[:5] for address in re.findall(r'src="([^"]*)', page)} == {"data:"}


def test_a_refusal_comes_first(shop, stage):
    stage.evaluate(shop, afra=popular)
    assert re.search(
        r"<h1>afra was refused</h1>.*<code>popularity</code> is pushed in its place", stage.report(), re.DOTALL
    )


def test_a_sample_customer_has_times_actions_and_the_feed_for_their_next_event(shop, stage):
    stage.evaluate(shop, afra=successor)
    customers = stage.report().split('<section id="customers">')[1].split("</section>")[0].split('class="customer"')[1:]
    assert len(customers) == 3
    for customer in customers:
        history, chosen, feed = re.split("Chose next|<ol>", customer)[:3]
        assert re.search(r'11 Jan 2022, \d\d:\d\d</li>.*"action">click<', chosen, re.DOTALL)
        expected = successor({"item_id": re.findall(r'title="(\w+)"', history)})[:10]
        assert re.findall(r'title="(o\d+)"', feed) == [item for item, _ in expected]


def test_the_headline_names_customers_whom_popularity_serves_better(shop, stage, monkeypatch):
    def rule(request):
        return successor(request) if "item_id" in request else listed(10)

    _, page = report(shop, stage, monkeypatch, rule)
    assert re.search(r"passed the gate.*Popularity does better[^.]*First event", page, re.DOTALL)


def test_diagnostics_can_be_switched_off(shop, stage, monkeypatch):
    metrics, page = report(shop, stage, monkeypatch)
    assert metrics.embeddings is None
    assert 'id="embeddings"' not in page


@pytest.mark.skipif(not BROWSER, reason="neither Chromium nor Chrome is installed")
def test_the_page_loads_in_a_browser(odd_shop, stage, monkeypatch, tmp_path):
    _, page = report(odd_shop, stage, monkeypatch)
    # The page forbids scripts, the probe included.
    (tmp_path / "probe.html").write_text(re.sub("<meta http-equiv.*", PROBE, page), encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=600,900 --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    found = json.loads(re.search("<title>(.*?)</title>", dom)[1])
    images = found.pop("images")
    assert found == {"headline": "afra passed the gate", "elementsOfTheShop": 0, "overflow": False, "deadLinks": 0}
    assert len(images) >= 10
    assert all(images)
