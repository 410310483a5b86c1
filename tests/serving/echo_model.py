"""A SavedModel with the serving signature that answers with its request, so that a test can see what was asked."""

import tensorflow as tf
from upath import UPath

from afra.schemas.model_card import ModelCard, Training, write_card

TEXT_FIELDS = ("item_id", "entity", "action", "candidates", "exclude", "filter", "similar_to", "similar_to_entity")
TEXT_FIELDS += ("shown", "country", "available", "unavailable")
NUMBER_FIELDS = ("timestamp", "now", "half_life_days")


def export_echo(folder, label="echo", entities=("item",), top_score=0.5):
    """Its list is `label`, then `field=a,b` for each field that was given, cut at k. Scores halve down the list."""
    module = tf.Module()
    module.top_score = tf.Variable(top_score)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="inputs")], autograph=False)
    def answer(inputs):
        spec = {name: tf.io.RaggedFeature(tf.string) for name in TEXT_FIELDS}
        spec |= {name: tf.io.RaggedFeature(tf.int64) for name in NUMBER_FIELDS}
        fields = tf.io.parse_example(inputs, {**spec, "k": tf.io.FixedLenFeature([], tf.int64, 30)})
        k = fields.pop("k")
        tf.debugging.Assert(tf.reduce_all((k >= 1) & (k <= 1000)), ["`k` must be from 1 to 1000"])
        cells = [tf.fill(tf.shape(k), label)]
        for name, rows in sorted(fields.items()):
            texts = rows.values if name in TEXT_FIELDS else tf.as_string(rows.values)
            joined = tf.strings.unsorted_segment_join(texts, rows.value_rowids(), tf.size(k), ",")
            cells.append(tf.where(rows.row_lengths() > 0, f"{name}=" + joined, ""))
        cells = tf.stack(cells, axis=1)
        place = tf.cumsum(tf.cast(cells != "", tf.int64), axis=1) - 1
        kept = tf.where((cells != "") & (place < k[:, None]))
        at = tf.stack([kept[:, 0], tf.gather_nd(place, kept)], axis=1)
        shape = tf.stack([tf.size(k, tf.int64), tf.reduce_max(k)])
        scores = tf.scatter_nd(at, module.top_score * 0.5 ** tf.cast(at[:, 1], tf.float32), shape)
        return {"classes": tf.sparse.to_dense(tf.SparseTensor(at, tf.gather_nd(cells, kept), shape)), "scores": scores}

    tf.saved_model.save(module, str(folder), signatures=answer)
    about = {"kind": "popularity", "filters": [], "settings": {}, "learned_until": None, "training": Training()}
    write_card(UPath(folder), ModelCard(name="echo", entities=list(entities), context=["country"], **about))
    return UPath(folder)
