"""A UMAP layout, computed in a process of its own.

Importing umap-learn compiles dozens of functions that a small map never calls, and loads TensorFlow. So the child
imports it with Numba switched off, and then compiles only the loop that moves the points.
"""

import io
import subprocess
import sys

import numpy as np

NEIGHBOURS = 15


def lay_out(points: np.ndarray) -> np.ndarray:
    """[points, 2] from more than NEIGHBOURS points. Near points are those with a high cosine."""
    sent = io.BytesIO()
    np.save(sent, points)
    child = subprocess.run([sys.executable, __file__], input=sent.getvalue(), capture_output=True)
    if child.returncode:
        raise RuntimeError(f"UMAP failed: {child.stderr.decode()[-2000:]}")
    return np.load(io.BytesIO(child.stdout))


def _umap(points: np.ndarray) -> np.ndarray:
    import numba

    sys.modules["tensorflow"] = None  # type: ignore[assignment]
    numba.config.DISABLE_JIT = True
    from sklearn.neighbors import NearestNeighbors
    from umap import UMAP, layouts

    numba.config.DISABLE_JIT = False
    layouts.clip, layouts.rdist = numba.njit(layouts.clip), numba.njit(layouts.rdist)
    layouts.tau_rand_int = numba.njit("i4(i8[:])")(layouts.tau_rand_int)
    layouts._nb_optimize_layout_euclidean_single_epoch = numba.njit(layouts._optimize_layout_euclidean_single_epoch)
    distances, neighbours = NearestNeighbors(n_neighbors=NEIGHBOURS, metric="cosine").fit(points).kneighbors(points)
    model = UMAP(
        NEIGHBOURS,
        metric="cosine",
        precomputed_knn=(neighbours, distances),
        force_approximation_algorithm=True,  # or it ignores the neighbours given, and measures every pair in Python
        init="pca",
        n_epochs=200,
        min_dist=0.6,
        random_state=0,
    )
    return model.fit_transform(points)


if __name__ == "__main__":
    result = io.BytesIO()
    np.save(result, _umap(np.load(io.BytesIO(sys.stdin.buffer.read()))))
    sys.stdout.buffer.write(result.getvalue())
