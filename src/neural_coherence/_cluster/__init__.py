"""Map a job over items on a Ray cluster. Nothing here knows what the items are.

session     joining a cluster, or starting one on this machine
shipping    objects as bytes, with the user's own code inside
layout      how many workers there are, and what each one gets
worker      the process that does the work
pool        handing out items, and replacing the workers that die
"""

from neural_coherence._cluster.pool import Pool
from neural_coherence._cluster.session import check_cluster_options, connected

__all__ = ["Pool", "check_cluster_options", "connected"]
