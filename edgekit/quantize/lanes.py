"""Running photos through a graph side by side. One photo is too little work to share out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from edgekit.data.prefetch import prefetched
from edgekit.progress import track

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each holds all of a photo's tensors.
MOST_LANES = 2


def in_lanes(
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> Iterator[Result]:
    """Like `map`. Until it ends, the lanes and the caller each have a share of torch's threads."""
    threads = torch.get_num_threads()
    lanes = min(threads, MOST_LANES)
    torch.set_num_threads(threads // lanes)
    try:
        yield from track(prefetched(function, items, lanes), description, len(items))
    finally:
        torch.set_num_threads(threads)


def stacked(photos: Iterable[dict[Item, Tensor]], count: int) -> dict[Item, Tensor]:
    """Each photo's tensors as rows. Keeping the lanes' own would pin the heap around them."""
    tables: dict[Item, Tensor] = {}
    for number, photo in enumerate(photos):
        for key, row in photo.items():
            if key not in tables:
                tables[key] = torch.empty(count, *row.shape)
            tables[key][number] = row
    return tables
