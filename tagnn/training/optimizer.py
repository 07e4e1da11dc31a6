"""Adam that, given a sparse gradient, reads, exchanges and updates only the rows that it lists.

No shape here depends on a tensor's values, so the host never waits for a GPU.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim.adam import adam

_DENSE = 2**62  # stands for the number of rows of a dense gradient


class RowAdam(torch.optim.Adam):
    unshared: Tensor | None = None  # the table that DDP leaves to this optimiser

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is not None and (table.grad.is_sparse or table is self.unshared):
                    self._step_table(table, table.grad, group)
        super().step()
        return loss

    def _step_table(self, table: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        """A model that reads the table directly makes its gradient dense, and then all ranks treat it so."""
        ranks = dist.get_world_size() if dist.is_initialized() else 1
        longest = gradient._nnz() if gradient.is_sparse else _DENSE
        if ranks > 1:
            dist.all_reduce(agreed := torch.tensor(longest), dist.ReduceOp.MAX, self._hosts)
            longest = int(agreed)
        if longest < _DENSE:
            rows, values = gradient._indices()[0], gradient._values()
            self._update_rows(table, *(_gathered(rows, values, longest, ranks) if ranks > 1 else (rows, values)), group)
            table.grad = None
        elif ranks > 1:
            table.grad = gradient.to_dense() / ranks
            dist.all_reduce(table.grad)

    @torch.no_grad()
    def _update_rows(self, table: Tensor, rows: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[table]
        if not state:
            state.update(step=table.new_zeros(()), exp_avg=torch.zeros_like(table), exp_avg_sq=torch.zeros_like(table))
        # Each mention of a row gets the sum of them all, and so writes the same update.
        mentions = torch.arange(len(rows), device=rows.device)
        chosen = rows.new_empty(len(table)).index_copy_(0, rows, mentions).index_select(0, rows)
        gradient = torch.zeros_like(gradient).index_add_(0, chosen, gradient).index_select(0, chosen)
        wholes = (table, state["exp_avg"], state["exp_avg_sq"])
        values, mean, square = parts = [whole.index_select(0, rows) for whole in wholes]
        options = dict(zip(("beta1", "beta2"), group["betas"], strict=True))
        options |= {name: group[name] for name in ("lr", "eps", "weight_decay", "amsgrad", "maximize", "fused")}
        adam([values], [gradient], [mean], [square], [], [state["step"]], **options)
        for whole, part in zip(wholes, parts, strict=True):
            whole.index_copy_(0, rows, part)

    @cached_property
    def _hosts(self) -> Any:
        return None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo")


def _gathered(rows: Tensor, gradient: Tensor, longest: int, ranks: int) -> tuple[Tensor, Tensor]:
    """NCCL has no sparse all-reduce, so ranks gather each other's rows, padded to the ``longest``."""
    own = gradient.new_zeros(longest, gradient.shape[1] + 1)
    torch.div(gradient, ranks, out=own[: len(rows), 1:])
    numbers = own.view(torch.int32)[:, 0]  # They travel in the gradient's first column.
    numbers[: len(rows)], numbers[len(rows) :] = rows, rows[0]
    whole = own.new_empty(ranks * len(own), own.shape[1])
    dist.all_gather(list(whole.chunk(ranks)), own)
    return whole.view(torch.int32)[:, 0].long(), whole[:, 1:].contiguous()
