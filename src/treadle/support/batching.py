"""Working through a long sequence a part at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Consecutive slices of at most `size` items."""
    return (items[start : start + size] for start in range(0, len(items), size))


def weighed_batches(
    items: Iterable[T], size: int, weigh: Callable[[T], int], full: int
) -> Iterator[list[T]]:
    """Lists of at most `size` items. A list ends early with the item that makes it weigh `full`.

    It reads no further than the list that it gives.
    """
    batch: list[T] = []
    weight = 0
    for item in items:
        batch.append(item)
        weight += weigh(item)
        if weight >= full or len(batch) == size:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch
