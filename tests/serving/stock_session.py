"""Asks an export as a stock TF Serving does: with the default graph optimiser, and with JSON's rules for types."""

import tensorflow as tf


def stock_session(folder):
    """A function from a list of requests to each one's item ids."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    signature = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]

    def ask(requests):
        inputs = {signature.inputs["inputs"].name: list(map(_from_json, requests))}
        return [
            [item.decode() for item in row if item] for row in session.run(signature.outputs["classes"].name, inputs)
        ]

    return ask


def _from_json(request):
    """A field gets its type from its values, so an empty list has none."""
    example = tf.train.Example()
    for name, values in request.items():
        feature = example.features.feature[name]
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, str):
                feature.bytes_list.value.append(value.encode())
            else:
                feature.int64_list.value.append(value)
    return example.SerializeToString()
