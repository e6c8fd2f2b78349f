"""What a model's output means. To add a kind of output, subclass `Task` and list it here."""

from collections.abc import Collection

from neural_coherence._tasks.classification import Classification
from neural_coherence._tasks.task import Task

TASKS: dict[str, Task] = {task.name: task for task in (Classification(),)}


def task_of(returned: object, count: int, head_sizes: Collection[int]) -> tuple[Task | None, int | None]:
    """The task and the width of its outputs, from what the model returned for `count` examples."""
    for task in TASKS.values():
        if (outputs := task.extract(returned, count)) is not None and task.fits(outputs.shape[1], head_sizes):
            return task, outputs.shape[1]
    return None, None
