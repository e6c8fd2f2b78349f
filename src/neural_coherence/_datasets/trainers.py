"""Where a mixture's model comes from. One that cannot be had raises `CheckpointError`."""

import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path

from torch import nn

from neural_coherence._checkpoints import open_run
from neural_coherence._datasets.encoders import loaded
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._models.by_name import BuiltModel
from neural_coherence._models.calling import unwrapped
from neural_coherence._models.placement import borrowed
from neural_coherence._rules.datasets.mixtures import LINE, Mixture
from neural_coherence._settings import AnyPath, RunSettings
from neural_coherence._surroundings import seeded

Train = Callable[[dict[str, float]], nn.Module]
Models = Mapping[str, nn.Module | AnyPath]


class Training:
    """The user's training function."""

    verb = "Training"

    def __init__(self, train: Train) -> None:
        if isinstance(train, nn.Module) or not callable(train):
            raise CoherenceError(
                "train must be a function from a mixture to a trained model, or a dict of trained "
                f"models, not a {type(train).__name__}."
            )
        self._train = train

    def shares(self, first: str, second: str) -> Sequence[float]:
        return LINE

    def supply(self, mixture: Mixture) -> BuiltModel:
        try:
            # The same start each time: a model depends on its mixture, not on what was trained before.
            with seeded():
                model = self._train(mixture.weights)
        except Exception as error:
            # Only the text is kept, since a traceback would hold on to the failed model's memory.
            frame = traceback.extract_tb(error.__traceback__)[:2][-1]
            where = f"{Path(frame.filename).name}, line {frame.lineno}"
            raise CheckpointError(f"its training raised {type(error).__name__}: {error} ({where})") from None
        if not isinstance(model, nn.Module):
            raise CoherenceError(
                f"train must return the trained torch.nn.Module, not {type(model).__name__}."
            )
        return BuiltModel(unwrapped(model))


class Trained:
    """Models or checkpoints under the names of their mixtures."""

    verb = "Measuring"

    def __init__(
        self, models: Models, candidates: Collection[str], spec: str | None, settings: RunSettings
    ) -> None:
        self._models = {Mixture.parse(name, candidates): model for name, model in models.items()}
        self._spec, self._settings = spec, settings
        if len(self._models) < len(models):
            raise CoherenceError(f"Two of these name the same mixture: {', '.join(models)}.")
        for name in candidates:
            if Mixture.pure(name) not in self._models:
                raise CoherenceError(
                    f"There is no model trained on {name!r} alone. Add it, or drop {name!r}."
                )
        for mixture, model in self._models.items():
            if not isinstance(model, nn.Module | str | PathLike):
                raise CoherenceError(f"{mixture} needs a model or a path, not a {type(model).__name__}.")
            if not isinstance(model, nn.Module) and not Path(model).expanduser().exists():
                raise CoherenceError(f"The checkpoint of {mixture}, {model}, does not exist.")

    def shares(self, first: str, second: str) -> Sequence[float]:
        mixtures = (mixture.weights for mixture in self._models)
        return sorted(weights[first] for weights in mixtures if weights.keys() == {first, second})

    def supply(self, mixture: Mixture) -> BuiltModel:
        given = self._models[mixture]
        if isinstance(given, nn.Module):
            return BuiltModel(unwrapped(given))
        try:
            saved = open_run([given], self._settings, read_log=False)
        except CoherenceError as error:  # an unusable file is the end of a run, but not of a search
            raise CheckpointError(" ".join(str(error).split())) from error
        built = loaded(saved, self._spec)
        with borrowed(built.model, self._settings.device, is_users=False):
            return built
