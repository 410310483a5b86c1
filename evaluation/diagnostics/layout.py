"""A map of the embeddings by t-SNE (van der Maaten and Hinton, 2008)."""

import numpy as np
from sklearn.manifold import TSNE

_PERPLEXITY = 20


def lay_out(embeddings: np.ndarray) -> np.ndarray:
    """[items, 2] from [items, width], for more items than the perplexity. Near points have a high cosine."""
    return TSNE(perplexity=_PERPLEXITY, metric="cosine", angle=0.8, max_iter=500, random_state=0).fit_transform(
        embeddings
    )
