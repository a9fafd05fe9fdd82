"""Enough of a training to go on with it in another process. The optimiser's own state is soon learned again."""

from dataclasses import dataclass

import safetensors.torch
import torch

from ustar.solvers.neural_hjb.lessons import Lessons
from ustar.solvers.neural_hjb.value import Value


@dataclass
class Checkpoint:
    effort: float = 1.0  # the share of the recipe's steps that the problem needs
    imitated: float = 0.0  # shares done
    iterated: float = 0.0
    trained: float = 0.0
    lessons: Lessons | None = None

    def save(self, value: Value) -> bytes:
        tensors = {f"value.{name}": tensor.cpu().contiguous() for name, tensor in value.state_dict().items()}
        shares = [self.effort, self.imitated, self.iterated, self.trained]
        tensors["progress"] = torch.tensor(shares, dtype=torch.float64)
        if self.lessons:
            tensors |= {name: torch.tensor(part).contiguous() for name, part in self.lessons._asdict().items()}
        return safetensors.torch.save(tensors)

    @classmethod
    def restore(cls, saved: bytes, value: Value) -> "Checkpoint | None":
        """None if it is damaged or of another network, as when the service was upgraded in between."""
        try:
            tensors = safetensors.torch.load(saved)
        except safetensors.SafetensorError:
            return None
        state = {name.removeprefix("value."): part for name, part in tensors.items() if name.startswith("value.")}
        if {name: part.shape for name, part in state.items()} != {k: v.shape for k, v in value.state_dict().items()}:
            return None
        value.load_state_dict(state)
        effort, imitated, iterated, trained = tensors["progress"].tolist()
        lessons = Lessons(*(tensors[name].numpy() for name in Lessons._fields)) if "live" in tensors else None
        return cls(effort, imitated, iterated, trained, lessons)
