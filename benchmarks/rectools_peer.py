"""RecTools' SASRec on a split that `peer.py` wrote. It runs in an environment of its own and imports nothing of AFRA.

pip install torch 'rectools[torch]==0.19.0' 'pyarrow<21'
"""

import ctypes
import json
import logging
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from pytorch_lightning import Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel

K = 30


def as_dataset(events: pd.DataFrame, features: pd.DataFrame) -> Dataset:
    events = events.assign(weight=1.0, datetime=pd.to_datetime(np.arange(len(events)), unit="s"))
    features = features[features.id.isin(events.item_id)]
    if features.empty:
        return Dataset.construct(events)
    return Dataset.construct(events, item_features_df=features, cat_item_features=features.feature.unique())


def quiet_trainer() -> Trainer:
    return Trainer(
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def main(folder: Path, job: dict) -> None:
    train, histories, cases, features = (pd.read_parquet(folder / name) for name in job["tables"])
    histories = histories[histories.item_id.isin(train.item_id)]
    learned, asked = as_dataset(train, features), as_dataset(histories, features)
    users, targets = histories.user_id.unique(), train.item_id[train.target].unique()
    # RecTools has nothing for an empty history, so those cases get the most popular items.
    popular = train.item_id[train.target].value_counts().index[:K]
    fallback = cases.item_id.map(pd.Series(np.arange(1, len(popular) + 1), popular))
    model = SASRecModel(
        n_blocks=2, n_heads=2, n_factors=64, lr=0.003, batch_size=64, get_trainer_func=quiet_trainer, **job["model"]
    )

    def lists(who: np.ndarray, dataset: Dataset) -> tuple[pd.DataFrame, float]:
        start = time.perf_counter()
        return model.recommend(who, dataset, K, job["drop_seen"], targets), time.perf_counter() - start

    seconds, curve = 0.0, []
    while seconds < job["seconds"]:
        until = min(seconds + job["seconds"] / job["points"], job["seconds"])
        while seconds < until:
            start = time.perf_counter()
            model.fit_partial(learned, min_epochs=1, max_epochs=1)
            seconds += time.perf_counter() - start
        found, took = min((lists(users, asked) for _ in range(2)), key=lambda pair: pair[1])
        rank = cases.merge(found, "left")["rank"].where(cases.user_id.isin(users), fallback)
        ndcg = float((1 / np.log2(1 + rank)).where(rank <= 10, 0).mean())
        curve.append({"seconds": seconds, "ndcg@10": ndcg, "users_per_second": len(users) / took})
        print(curve[-1], file=sys.stderr)

    one = histories[histories.user_id == histories.user_id.value_counts().index[0]].tail(100)
    alone = Dataset.construct(one.assign(weight=1.0, datetime=pd.to_datetime(np.arange(len(one)), unit="s")))
    latency = np.median([lists(one.user_id.unique(), alone)[1] for _ in range(100)])
    print(json.dumps({"curve": curve, "request_ms": 1000 * latency}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    # The same favour that AFRA does itself: freed blocks stay with the process, which spares page faults.
    ctypes.CDLL(None).mallopt(-4, 0)
    ctypes.CDLL(None).mallopt(-1, 2**31 - 1)
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
