"""Examples that are already Python objects: tensors, lists, dicts, Datasets, DataLoaders and iterables."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from itertools import chain, islice
from numbers import Number
from typing import Any

from PIL.Image import Image
from torch.utils import data

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.items import LABEL_KEYS, is_array, is_numeric
from neural_coherence._examples.listing import Listing, Stream

# These only order, weight or shard the whole data set.
_WHOLE_SET = (data.SequentialSampler, data.RandomSampler, data.WeightedRandomSampler, data.DistributedSampler)


def list_objects(given: Any) -> Listing | Stream:
    if isinstance(given, data.DataLoader):
        return _list_loader(given)
    if isinstance(given, Image):
        given = [given]
    if hasattr(given, "iloc"):  # pandas indexes by name, not by position
        given = given.tolist() if given.ndim == 1 else _table_columns(given)
    if isinstance(given, Mapping) or is_array(given) or _is_inputs_and_labels(given):
        return list_batch(given)
    is_indexed = isinstance(given, Sized) and hasattr(given, "__getitem__")
    if is_indexed and not isinstance(given, data.IterableDataset):
        return Listing(len(given), given.__getitem__, label_names=_label_names(given))
    if isinstance(given, Iterable):
        return iter(given)
    raise CoherenceError(
        "Expected a tensor, a list, a Dataset with a length, a DataLoader, a dict of tensors or a path, "
        f"not {type(given).__name__}."
    )


def _list_loader(loader: "data.DataLoader[Any]") -> Listing | Stream:
    """Read through its parts, so that its shuffling and its workers play no role."""
    dataset = loader.dataset
    if loader.batch_sampler is None or not isinstance(dataset, Sized | data.IterableDataset):
        return _rows_of(loader)  # the data set makes its own batches, or only the sampler knows its extent

    def collated(item: object) -> object:
        # The default only stacks, which freezing does too, and it refuses images and ragged ids.
        if loader.collate_fn is data.default_collate:
            return item
        rows = list_batch(loader.collate_fn([item]))
        if rows.total != 1:
            raise CoherenceError(f"The collate_fn made {rows.total} rows of one example. Pass the Dataset.")
        return rows.fetch(0)

    if isinstance(dataset, data.IterableDataset):
        return map(collated, dataset)
    indices = _index_set(loader.batch_sampler, len(dataset))
    return Listing(
        len(indices),
        lambda position: collated(dataset[indices[position]]),
        lambda position: f"example {indices[position]}",
        label_names=_label_names(dataset),
    )


def _rows_of(batches: Iterable[object]) -> Stream:
    for rows in map(list_batch, batches):
        yield from map(rows.fetch, range(rows.total))


def _index_set(batches: Iterable[Iterable[int]], size: int) -> Sequence[int]:
    sampler = batches.sampler if isinstance(batches, data.BatchSampler) else chain.from_iterable(batches)
    # The known samplers are not iterated: that would advance a generator that training also draws from.
    if isinstance(sampler, _WHOLE_SET):
        return range(size)
    if isinstance(sampler, data.SubsetRandomSampler):
        sampler = sampler.indices
    return sorted({int(index) for index in islice(sampler, size)})  # some samplers never end


def _label_names(dataset: Any) -> tuple[str, ...]:
    """What a dataset's integer labels stand for: torchvision's `classes`, or a Hugging Face `ClassLabel`."""
    if isinstance(dataset, data.Subset):
        return _label_names(dataset.dataset)
    names = None if getattr(dataset, "target_transform", None) else getattr(dataset, "classes", None)
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        names = next((getattr(features[key], "names", None) for key in LABEL_KEYS if key in features), None)
    return tuple(names) if isinstance(names, list) and all(isinstance(one, str) for one in names) else ()


def list_batch(batch: Any) -> Listing:
    """The rows of one batch: a column, a dict of columns, or a sequence that starts with the inputs."""
    if not isinstance(batch, list | tuple) or not batch or isinstance(batch[0], str | Image):
        return _list_column(batch)
    names = ("inputs", "labels") if len(batch) == 2 else ("inputs",)
    parts = {name: _list_column(part) for name, part in zip(names, batch, strict=False)}
    return Listing(_length(parts), lambda row: tuple(part.fetch(row) for part in parts.values()))


def _table_columns(frame: Any) -> object:
    """A DataFrame of numbers is a matrix of features; any other holds a text column."""
    if any(dtype.kind not in "biuf" for dtype in frame.dtypes):
        return {str(name): frame[name].tolist() for name in frame}
    labels = [name for name in LABEL_KEYS if name in frame]
    features = frame.drop(columns=labels).to_numpy(dtype="float32")
    return (features, frame[labels[0]].to_numpy()) if labels else features


def _list_column(column: Any) -> Listing:
    if isinstance(column, Mapping):
        parts = {key: _list_column(part) for key, part in column.items() if part is not None}
        return Listing(_length(parts), lambda row: {key: part.fetch(row) for key, part in parts.items()})
    if not isinstance(column, list | tuple) and not (is_array(column) and column.ndim):
        raise CoherenceError(f"Expected one row for each example, not a single {type(column).__name__}.")
    return Listing(len(column), column.__getitem__)


def _length(columns: Mapping[str, Listing]) -> int:
    lengths = {key: column.total for key, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise CoherenceError(f"Every part needs one row for each example, but the lengths are {lengths}.")
    return max(lengths.values(), default=0)


def _is_inputs_and_labels(given: Any) -> bool:
    """Tells the pair (inputs, labels) from a list of two examples, which would be of one kind."""
    if not isinstance(given, list | tuple) or len(given) != 2:
        return False
    inputs, labels = given
    if is_array(inputs) and is_array(labels):
        alike = inputs.ndim == labels.ndim and inputs.dtype == labels.dtype
        are_masks = inputs.ndim > 3 and len(inputs) == len(labels)
        are_masks = are_masks and (inputs.shape != labels.shape or ((labels == 0) | (labels == 1)).all())
        return bool(
            inputs.ndim > 1 and (not alike or (isinstance(given, tuple) and (inputs.ndim == 2 or are_masks)))
        )
    if is_array(inputs):
        return inputs.ndim > 1 and isinstance(labels, list | tuple)
    if not (isinstance(labels, list | tuple) or (is_array(labels) and labels.ndim)):
        return False
    if isinstance(inputs, Mapping):
        return True
    if not isinstance(inputs, list | tuple) or not inputs or isinstance(inputs[0], Number):
        return False
    if is_array(labels):
        return bool(labels.ndim == 1 or len(labels) == len(inputs))
    if len(inputs) == len(labels) > 2 and not is_numeric(inputs) and all(map(is_numeric, labels)):
        return True
    is_text_item = len(labels) == 2 and isinstance(labels[0], str)  # the second of two (text, label) pairs
    return not is_text_item and all(isinstance(label, Number | str) for label in labels)
