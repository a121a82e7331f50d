"""How well batches mix in an embedding, and how much biology it keeps."""

from gpucorrect.metrics.losses import lost_populations
from gpucorrect.metrics.scorer import f1
from gpucorrect.metrics.single import kbet, kmeans_ari, lisi, silhouette
from gpucorrect.metrics.table import METRICS, compare

__all__ = ["METRICS", "compare", "f1", "kbet", "kmeans_ari", "lisi", "lost_populations", "silhouette"]
