"""A first look at what a model returns, and the tasks that its shape allows."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from neural_coherence._examples import Batch, Examples
from neural_coherence._examples.batches import real_tokens, token_ids, with_ids
from neural_coherence._examples.model_hints import comes_from, transformers_config
from neural_coherence._models.layout import Layout, first_tensor
from neural_coherence._probe.probe import Probe
from neural_coherence._probe.task_clues import Clue

OUTPUT_KEYS = ("logits", "out", "predicted_depth", "prediction_logits")
EMBEDDING_KEYS = re.compile(r"last_hidden_state|pooler_output|\w*embed(s|dings?)")
MOST_CLASSES = 256  # at each position; more channels are features, unless something says otherwise


def output_of(returned: object, count: int) -> Tensor | None:
    """[example, value...], if the model returned that: alone, first, or under a usual key."""
    if isinstance(returned, Mapping):
        key = next((key for key in OUTPUT_KEYS if key in returned), None)
        returned = returned.get(key)
        returned = returned[:, None] if key == "predicted_depth" and returned is not None else returned
    elif isinstance(returned, tuple | list) and returned:
        returned = returned[0]
    if not (isinstance(returned, Tensor) and returned.is_floating_point()):
        return None
    if count == 1 and returned.shape[:1] != (1,):  # a model's `squeeze()` drops the axis of a lone example
        returned = returned[None]
    if returned.shape[:1] != (count,):
        return None
    return returned[:, None] if returned.ndim == 1 else returned


def embedding_of(returned: object, count: int, mask: Tensor | None) -> Tensor | None:
    """[example, width]: the model's own vector, or else the mean over real tokens or over a map."""
    if isinstance(returned, Mapping):
        own = [key for key in returned if key == "sentence_embedding" or str(key).endswith("_embeds")]
        # A text model's pooler is trained only for the next sentence, if at all.
        keys = [*own, *["pooler_output"] * (mask is None), "last_hidden_state", *OUTPUT_KEYS, *returned]
        returned = next((returned[key] for key in keys if returned.get(key) is not None), None)
    if (values := output_of(returned, count)) is None or values.ndim == 2:
        return values
    if values.ndim > 3:
        return values.float().flatten(2).mean(2)
    return values.float().mean(1) if mask is None else Layout(token_axes=(2,)).flatten(values, count, mask)


class FirstLook:
    """Runs three examples. Make and use it inside `caller.evaluating()`."""

    def __init__(self, probe: Probe, examples: Examples) -> None:
        self._probe, self._batch = probe, examples.batch([0, len(examples) - 1, 0])
        with _Sigmoids() as sigmoids:
            self._returned = self._run(self._batch)
        self.output = output = output_of(self._returned, 3)
        self.shape = () if output is None else tuple(output.shape[1:])
        self.is_squashed = output is not None and sigmoids.made(output)
        self._ids = token_ids(self._batch)

    def allowed(self) -> Clue:
        """With the task that such an output has if nothing says otherwise."""
        origin, model, returned = "the output's shape", self._probe.model, self._returned
        names = " ".join(type(one).__name__ for one in model.modules() if comes_from("transformers", one))
        first = returned[0] if isinstance(returned, list) and returned else returned
        keys = list(map(str, first)) if isinstance(first, Mapping) else []
        if any(key.endswith("boxes") for key in keys):
            return Clue("the boxes in its output", ("detection",))
        is_decoded = getattr(transformers_config(model), "is_encoder_decoder", False) or "ForCTC" in names
        is_captioned = (
            "ForConditionalGeneration" in names
            and isinstance(self._batch, dict)
            and "pixel_values" in self._batch
        )
        if (is_decoded or is_captioned) and len(self.shape) == 2 and "ForTokenClassification" not in names:
            return Clue("the architecture", ("generation",))
        if self.output is None:
            is_embedding = any(map(EMBEDDING_KEYS.fullmatch, keys[:1])) or "sentence_embedding" in keys
            return Clue(origin, ("embedding",) * is_embedding)
        tasks, likely = {1: self._of_rows, 2: self._of_sequences}.get(len(self.shape), self._of_maps)(
            self.output
        )
        return Clue(origin, tasks, likely)

    def sees_ahead(self) -> bool:
        """Whether a token's output depends on the last token, as it must not in a causal model."""
        assert self._ids is not None and self.output is not None
        ids, mask = self._ids.clone(), real_tokens(self._batch)
        assert mask is not None
        row = int(mask.sum(1).argmax())
        last = int(mask[row].nonzero()[-1])
        ids[row, last] = (ids[row, last] - 1).abs()
        changed = output_of(self._run(with_ids(self._batch, ids)), 3)
        assert changed is not None
        moves = (changed[row] - self.output[row])[-ids.shape[1] :].float().norm(dim=1)
        rounding = max(1e-4, 10 * torch.finfo(changed.dtype).eps)
        return bool(last and moves[:last].max() > rounding * moves[last])

    def _of_rows(self, rows: Tensor) -> tuple[tuple[str, ...], str | None]:
        if rows.shape[1] == 1:
            return ("binary", "regression"), None
        tasks = "classification", "multi-label", "regression", "embedding"
        has_unit_length = bool(((rows.float().norm(dim=1) - 1).abs() < 1e-3).all() and rows.min() < 0)
        # An embedding has the shape of logits too, but only logits come from a weight for each class.
        if self._is_head(rows.shape[1]) and not has_unit_length:
            return tasks, "classification"
        return tasks, None if self._ids is not None and self._ids.shape == rows.shape else "embedding"

    def _of_sequences(self, values: Tensor) -> tuple[tuple[str, ...], str | None]:
        _, length, width = values.shape
        if self._ids is not None and length >= self._ids.shape[1] and width > self._ids.max():
            embeddings = (one for one in self._probe.model.modules() if isinstance(one, nn.Embedding))
            if any(one.num_embeddings == width for one in embeddings):
                return ("causal-lm", "masked-lm"), "causal-lm"
        if (mask := real_tokens(self._batch)) is None:
            return ("tagging", "regression", "embedding"), "embedding" if width > MOST_CLASSES else None
        if mask.shape[1] != length or width == 1:
            return ("embedding",) * (width > 1), None
        return ("tagging", "embedding"), "tagging" if self._is_head(
            width
        ) and width <= MOST_CLASSES else "embedding"

    def _of_maps(self, maps: Tensor) -> tuple[tuple[str, ...], str | None]:
        inputs, channels = first_tensor(self._batch), maps.shape[1]
        is_like_its_input = inputs is not None and inputs.shape[1:2] == (channels,)
        has_classes = channels > 1 and self._is_head(channels) and not is_like_its_input
        likely = "embedding" if channels > MOST_CLASSES else "segmentation" if has_classes else None
        return ("segmentation", "regression", "embedding"), likely

    def _is_head(self, width: int) -> bool:
        return width in self._probe.layer_map.head_sizes

    def _run(self, batch: Batch) -> object:
        return self._probe.caller(self._probe.caller.place(batch), "source")


class _Sigmoids(TorchFunctionMode):
    """Notes the last sigmoid that a model takes. Values between 0 and 1 could be small logits too."""

    _last: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if getattr(func, "__name__", "") in ("sigmoid", "sigmoid_", "special_expit"):
            self._last = result
        return result

    def made(self, output: Tensor) -> bool:
        last = self._last
        return last is not None and last.numel() == output.numel() and last.data_ptr() == output.data_ptr()
