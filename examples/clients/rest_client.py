"""Asks TF Serving or `afra serve` for recommendations over REST, with the standard library alone.

python rest_client.py http://localhost:8501/v1/models/afra '{"country": "DE", "k": 5}'
"""

import json
import sys
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def recommend(model_url: str, requests: list[dict[str, Any]]) -> list[list[tuple[str, float]]]:
    body = json.dumps({"examples": requests}).encode()
    try:
        with urlopen(Request(f"{model_url}:classify", body, {"Content-Type": "application/json"}), timeout=10) as reply:
            results = json.load(reply)["results"]
    except HTTPError as error:
        raise RuntimeError(f"{error.code}: {error.read().decode()}") from None
    # Lists are padded with "" to the largest k of the call.
    return [[(item, score) for item, score in result if item] for result in results]


if __name__ == "__main__":
    for item, score in recommend(sys.argv[1], [json.loads(sys.argv[2])])[0]:
        print(f"{item}\t{score:.4f}")
