"""Features, for retrieval or for a head that is trained later. They are judged as under a new head."""

from neural_coherence._tasks.task import Task


class Embedding(Task):
    name = "embedding"

    def why_source_decides(self, labelled: bool) -> str | None:
        return None
