"""A DataLoader, read through its parts so that its shuffling and its workers play no role."""

from collections.abc import Iterable, Sequence, Sized
from itertools import chain, islice
from typing import Any

from torch.utils import data

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.listing import Listing, Stream
from neural_coherence._examples.memory import label_names_of, list_batch

# These only order, weight or shard the whole data set.
_WHOLE_SET = (data.SequentialSampler, data.RandomSampler, data.WeightedRandomSampler, data.DistributedSampler)


def list_loader(loader: "data.DataLoader[Any]") -> Listing | Stream:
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
        label_names=label_names_of(dataset),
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
