"""Map a job over items on a Ray cluster. Nothing here knows what the items are."""

from neural_coherence._cluster.pool import Pool
from neural_coherence._cluster.session import check_cluster_options, connected

__all__ = ["Pool", "check_cluster_options", "connected"]
