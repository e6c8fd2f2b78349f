"""From whatever the user has to frozen, preprocessed tensors.

Each kind of input becomes a `Listing` (a count, and a way to fetch one item). `read_examples` samples
the listing, sends what is still raw through `Preprocessing`, and freezes the result as `Examples`.
"""

from neural_coherence._examples.frozen import Batch, Examples
from neural_coherence._examples.preprocessing import Preprocessing
from neural_coherence._examples.read import read_examples

__all__ = ["Batch", "Examples", "Preprocessing", "read_examples"]
