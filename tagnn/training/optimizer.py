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


class RowAdam(torch.optim.Adam):
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is not None and table.grad.is_sparse:
                    self._update_rows(table, *self._of_all_ranks(table.grad._indices()[0], table.grad._values()), group)
                    table.grad = None
        super().step()
        return loss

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

    def _of_all_ranks(self, rows: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """NCCL has no sparse all-reduce, so ranks gather each other's rows, padded to one length."""
        if not dist.is_initialized() or (ranks := dist.get_world_size()) == 1:
            return rows, gradient
        dist.all_reduce(longest := torch.tensor(len(rows)), dist.ReduceOp.MAX, self._hosts)
        own = gradient.new_zeros(int(longest), gradient.shape[1] + 1)
        torch.div(gradient, ranks, out=own[: len(rows), 1:])
        numbers = own.view(torch.int32)[:, 0]  # They travel in the gradient's first column.
        numbers[: len(rows)], numbers[len(rows) :] = rows, rows[0]
        whole = own.new_empty(ranks * len(own), own.shape[1])
        dist.all_gather(list(whole.chunk(ranks)), own)
        return whole.view(torch.int32)[:, 0].long(), whole[:, 1:].contiguous()

    @cached_property
    def _hosts(self) -> Any:
        return None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo")
