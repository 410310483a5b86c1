"""Asks TF Serving for recommendations over gRPC. Needs `tensorflow-serving-api`, which AFRA installs.

python grpc_client.py localhost:8500 afra '{"country": "DE", "k": 5}'
"""

import json
import sys
from typing import Any

import grpc
from tensorflow_serving.apis.classification_pb2 import ClassificationRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub


def recommend(channel: grpc.Channel, model: str, requests: list[dict[str, Any]]) -> list[list[tuple[str, float]]]:
    """Keep one channel for all calls: opening it costs more than a call."""
    call = ClassificationRequest(model_spec={"name": model})
    for request in requests:
        features = call.input.example_list.examples.add().features.feature
        for name, values in request.items():
            for value in values if isinstance(values, list) else [values]:
                if isinstance(value, str):
                    features[name].bytes_list.value.append(value.encode())
                else:
                    features[name].int64_list.value.append(value)
    results = PredictionServiceStub(channel).Classify(call, timeout=10).result.classifications
    # Lists are padded with "" to the largest k of the call.
    return [[(item.label, item.score) for item in result.classes if item.label] for result in results]


if __name__ == "__main__":
    with grpc.insecure_channel(sys.argv[1]) as channel:
        for item, score in recommend(channel, sys.argv[2], [json.loads(sys.argv[3])])[0]:
            print(f"{item}\t{score:.4f}")
