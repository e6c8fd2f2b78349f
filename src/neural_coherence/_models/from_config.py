"""Build a transformers model from a run's config, using only classes of transformers itself."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from neural_coherence._errors import CoherenceError, require
from neural_coherence._files import read_json
from neural_coherence._models.by_name import HOW_TO_NAME, BuiltModel, Shapes

# A config can name attention kernels on the hub, and those are code.
_LOCAL_CODE_ONLY = {"attn_implementation": None, "experts_implementation": None}

_CLASS_OF_TASK = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}
_HEADS = ("classifier.weight", "classifier.out_proj.weight", "score.weight")
_USE_A_FACTORY = "Pass --model FILE.py:factory with a function that returns the model as it was trained."


def from_config(settings: dict[str, Any], origin: object, shapes: Shapes | None = None) -> BuiltModel:
    names = settings.get("architectures")
    if not names:
        raise CoherenceError(f"{origin} does not name an architecture. {HOW_TO_NAME}")
    kind = _model_class(names[0], origin)
    options = {}
    if shapes and "add_pooling_layer" in inspect.signature(kind).parameters:  # a config does not record it
        options["add_pooling_layer"] = any("pooler." in key for key in shapes)
    try:
        with quiet_transformers():
            config = kind.config_class.from_dict(settings)
            # What AutoModel.from_config calls. That one chooses the class itself, and the run has named it.
            model = kind._from_config(config, **_LOCAL_CODE_ONLY, **options)
    except Exception as error:  # each architecture validates its config in its own way
        raise CoherenceError(f"Cannot build {names[0]} from {origin}: {error}") from error
    return BuiltModel(model, description=f"{names[0]} from config.json")


def from_adapter(folder: Path, shapes: Shapes) -> BuiltModel:
    """The base model with its own weights, wrapped in an adapter that a checkpoint will fill."""
    transformers, peft = require("transformers", "transformers"), require("peft", "transformers")
    origin = folder / "adapter_config.json"
    settings = read_json(origin)
    name = settings.get("base_model_name_or_path")
    class_name = (settings.get("auto_mapping") or {}).get("base_model_class")
    if not name or not (class_name or settings.get("task_type") in _CLASS_OF_TASK):
        raise CoherenceError(f"{origin} does not say which base model it adapts. {_USE_A_FACTORY}")
    if settings.get("megatron_config"):  # PEFT would import the module that the config names
        raise CoherenceError(f"{origin} needs code from outside PEFT. {_USE_A_FACTORY}")
    if class_name:
        kind = _model_class(class_name, origin)
    else:
        kind = getattr(transformers, _CLASS_OF_TASK[settings["task_type"]])
    # The base's config does not know the head that was trained on it.
    heads = [shape for key, shape in shapes.items() if key.endswith(_HEADS)]
    labels = {"num_labels": heads[0][0]} if heads else {}
    try:
        with quiet_transformers():
            base, report = kind.from_pretrained(
                name,
                revision=settings.get("revision") or "main",
                trust_remote_code=False,
                use_kernels=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **_LOCAL_CODE_ONLY,
                **labels,
            )
            _restore_vocabulary(base, folder, shapes)
            model = peft.get_peft_model(base, peft.PeftConfig.from_pretrained(str(folder)))
    except Exception as error:  # offline, moved, gated, or in need of remote code
        reason = str(error).strip().partition("\n")[0]
        raise CoherenceError(f"Cannot load the base model {name}: {reason} {_USE_A_FACTORY}") from error
    fresh = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if lost := sorted(key for key in fresh if f"base_model.model.{key}" not in shapes):
        raise CoherenceError(
            f"Neither {name} nor the adapter holds {', '.join(lost[:8])}: "
            f"training started them at random and did not save them. {_USE_A_FACTORY}"
        )
    return BuiltModel(model, description=f"{settings['peft_type']} adapter on {type(base).__name__} ({name})")


def _restore_vocabulary(base: Any, folder: Path, shapes: Shapes) -> None:
    """Fine-tuning scripts add tokens and set the padding token; an adapter's config records neither."""
    if not hasattr(base.config, "vocab_size"):
        return
    embedding = base.get_input_embeddings()
    name = next(name for name, module in base.named_modules() if module is embedding)
    for key in (f"base_model.model.{name}.weight", f"base_model.model.{name}.base_layer.weight"):
        if key in shapes and shapes[key][0] != len(embedding.weight):
            base.resize_token_embeddings(shapes[key][0], mean_resizing=False)
    if getattr(base.config, "pad_token_id", None) is None and (folder / "tokenizer_config.json").exists():
        with suppress(OSError, ValueError):
            loader = require("transformers", "transformers").AutoTokenizer
            base.config.pad_token_id = loader.from_pretrained(folder, trust_remote_code=False).pad_token_id


def _model_class(name: str, origin: object) -> Any:
    transformers = require("transformers", "transformers")
    kind = getattr(transformers, str(name), None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise CoherenceError(
            f"{origin} names {name}, which is not part of transformers, and a run's own code is never run. "
            + _USE_A_FACTORY
        )
    return kind


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without this, each checkpoint prints a progress bar and a report."""
    logging = require("transformers", "transformers").utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
