"""Getting steps to the trainer ahead of their turn."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor
from torch.utils.data import DataLoader

from tagnn.training.steps import Step, Steps

_AHEAD = 3
_ALIGNMENT = 64


class _Place(NamedTuple):
    start: int
    stop: int
    dtype: torch.dtype
    shape: tuple[int, ...]


class Parcel:
    """A step's tensors in one buffer: each buffer costs a hand-over between processes, and a copy to the GPU."""

    def __init__(self, step: Step) -> None:
        placed: list[tuple[_Place, Tensor]] = []

        def place(tensor: Tensor) -> _Place:
            start = -(-placed[-1][0].stop // _ALIGNMENT) * _ALIGNMENT if placed else 0
            placed.append((_Place(start, start + tensor.nbytes, tensor.dtype, tuple(tensor.shape)), tensor))
            return placed[-1][0]

        self._layout = apply_to_collection(step, Tensor, place)
        self._buffer = torch.empty(placed[-1][0].stop, dtype=torch.uint8)
        for where, tensor in placed:
            _view(where, self._buffer).copy_(tensor)

    def pin_memory(self) -> "Parcel":
        self._buffer = self._buffer.pin_memory()
        return self

    def to(self, device: torch.device, **_: Any) -> Step:
        """Lightning calls this."""
        step: Step = apply_to_collection(self._layout, _Place, _view, self._buffer.to(device, non_blocking=True))
        return step


def _view(place: _Place, buffer: Tensor) -> Tensor:
    return buffer[place.start : place.stop].view(place.dtype).view(place.shape)


class _ReadAhead:
    """A thread loads the next steps while this one trains."""

    def __init__(self, loader: DataLoader[Step]) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Step]:
        steps = iter(self.loader)
        with ThreadPoolExecutor(1) as thread:
            coming = deque(thread.submit(next, steps, None) for _ in range(_AHEAD))
            while step := coming.popleft().result():
                coming.append(thread.submit(next, steps, None))
                yield step


def loader_of(steps: Steps, numbers: Sequence[int], workers: int, gpu: bool) -> Iterable[Step | Parcel]:
    collate: Any = Parcel if workers or gpu else lambda step: step
    loader = DataLoader(
        steps,
        batch_size=None,
        sampler=numbers,
        num_workers=workers,
        collate_fn=collate,
        pin_memory=gpu,
        generator=torch.Generator(),  # Or it draws from the one that dropout uses.
    )
    return loader if workers else _ReadAhead(loader)
