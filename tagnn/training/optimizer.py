"""Adam that, given a sparse gradient, reads, exchanges and updates only the rows that it lists."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.optim.adam import adam


class RowAdam(torch.optim.Adam):
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is not None and table.grad.is_sparse:
                    self._update_rows(table, mean_over_ranks(table.grad), group)
                    table.grad = None
        super().step()
        return loss

    @torch.no_grad()
    def _update_rows(self, table: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[table]
        if not state:
            state.update(step=table.new_zeros(()), exp_avg=torch.zeros_like(table), exp_avg_sq=torch.zeros_like(table))
        rows, wholes = gradient.indices()[0], (table, state["exp_avg"], state["exp_avg_sq"])
        values, mean, square = parts = [whole.index_select(0, rows) for whole in wholes]
        options = dict(zip(("beta1", "beta2"), group["betas"], strict=True))
        options |= {name: group[name] for name in ("lr", "eps", "weight_decay", "amsgrad", "maximize", "fused")}
        adam([values], [gradient.values()], [mean], [square], [], [state["step"]], **options)
        for whole, part in zip(wholes, parts, strict=True):
            whole.index_copy_(0, rows, part)


def mean_over_ranks(gradient: Tensor) -> Tensor:
    """Coalesced. NCCL has no sparse all-reduce, so ranks gather each other's rows, padded to one length."""
    gradient = gradient.coalesce()
    if not dist.is_initialized() or (ranks := dist.get_world_size()) == 1:
        return gradient
    rows, values = gradient.indices()[0], gradient.values() / ranks
    counts = _gathered(rows.new_tensor([len(rows)]))
    spare = int(counts.max()) - len(rows)
    # Padding repeats one of the rank's own rows, with a gradient of zero.
    rows, values = _gathered(torch.cat([rows, rows[:1].expand(spare)])), _gathered(F.pad(values, (0, 0, 0, spare)))
    return torch.sparse_coo_tensor(rows[None], values, gradient.shape, check_invariants=False).coalesce()


def _gathered(own: Tensor) -> Tensor:
    whole = own.new_empty(dist.get_world_size() * len(own), *own.shape[1:])
    dist.all_gather(list(whole.chunk(dist.get_world_size())), own)
    return whole
