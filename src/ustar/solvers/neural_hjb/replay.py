"""A function of tensors that a GPU records once as a CUDA graph, and then repeats in one launch."""

import gc
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

Batch = Sequence[np.ndarray | Tensor]
_REHEARSALS = 3  # which compile the kernels and make the libraries' handles; a recording can do neither


class Replayed:
    """The function must change nothing, take the same shapes each time, and never wait for the device."""

    def __init__(self, function: Callable[..., Sequence[Tensor]], device: torch.device) -> None:
        self._function, self._device = function, device
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Batch) -> Sequence[Tensor]:
        given = [torch.as_tensor(part) for part in batch]
        if self._device.type != "cuda":
            return self._function(*(part.to(self._device) for part in given))
        if self._graph is None:
            self._graph = self._record(given)
        for place, part in zip(self._arguments, given, strict=True):
            place.copy_(part)
        self._graph.replay()
        return [result.clone() for result in self._results]

    def _record(self, given: list[Tensor]) -> torch.cuda.CUDAGraph:
        self._arguments = [part.to(self._device, copy=True) for part in given]
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_REHEARSALS):
                self._function(*self._arguments)
        torch.cuda.current_stream().wait_stream(stream)
        gc.collect()  # an earlier job's graph that was freed during the recording would spoil it
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self._results = self._function(*self._arguments)
        return graph
