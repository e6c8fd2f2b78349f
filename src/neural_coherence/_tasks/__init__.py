"""What a model's output means. To add a kind, subclass `Task`, and list it here and in `TaskName`."""

from neural_coherence._tasks.binary import Binary
from neural_coherence._tasks.causal_lm import CausalLM
from neural_coherence._tasks.classification import Classification
from neural_coherence._tasks.embedding import Embedding
from neural_coherence._tasks.masked_lm import MaskedLM
from neural_coherence._tasks.multi_label import MultiLabel
from neural_coherence._tasks.regression import Regression
from neural_coherence._tasks.segmentation import Segmentation
from neural_coherence._tasks.tagging import Tagging
from neural_coherence._tasks.task import Task
from neural_coherence._tasks.unsupported import Detection, Generation, Unknown

TASKS: dict[str, Task] = {
    kind.name: kind()
    for kind in (
        *(Classification, Binary, MultiLabel, Regression, Tagging, Segmentation),
        *(CausalLM, MaskedLM, Embedding, Detection, Generation, Unknown),
    )
}
