"""Line examples' labels up with the model's outputs."""

from collections.abc import Mapping

from torch import nn

from neural_coherence._readers.examples import Examples


def output_indices(model: nn.Module, source: Examples, outputs: int | None) -> Mapping[int | str, int]:
    """The logit that stands for each label, as far as the model's config or the source's folders say."""
    if outputs is None:
        return {}
    indices: dict[int | str, int] = {index: index for index in range(outputs)}
    own = getattr(getattr(model, "config", None), "label2id", None) or {}
    named = {_plain(name): int(index) for name, index in own.items()}
    classes = [_plain(name) for name in source.classes]
    # Sorted names give the right indices only if no class is missing.
    if len(classes) == outputs and not set(classes) <= set(named):
        named = {name: index for index, name in enumerate(classes)}
    indices.update(named)
    return indices


def as_indices(examples: Examples, indices: Mapping[int | str, int]) -> tuple[list[int] | None, bool]:
    """The labels as integers, and whether those are indices of the model's outputs."""
    if examples.labels is None:
        return None, False
    labels = [_plain(label) if isinstance(label, str) else label for label in examples.labels]
    if all(label in indices for label in labels):
        return [indices[label] for label in labels], True
    own = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    return [own[label] for label in labels], False


def _plain(name: str) -> str:
    return name.strip().casefold()
