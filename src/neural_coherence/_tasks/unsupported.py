"""Outputs that are not read. The layers are still measured, and source validation decides."""

from neural_coherence._tasks.task import Task


class Unsupported(Task):
    def why_source_decides(self, labelled: bool) -> str | None:
        return f"{self.name} is not supported"


class Detection(Unsupported):
    name = "detection"


class Generation(Unsupported):
    """From one sequence to another, as in translation, captioning and speech recognition."""

    name = "generation"


class Unknown(Task):
    name = "unknown"

    def why_source_decides(self, labelled: bool) -> str | None:
        return "the model's task is not known"
