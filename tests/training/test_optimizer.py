import torch
import torch.nn.functional as F

from tagnn.training.optimizer import RowAdam


def test_touched_rows_follow_adam_and_the_others_stay():
    torch.manual_seed(0)
    start, rows = torch.randn(10, 4), torch.tensor([7, 2, 7])
    tables = [start.clone().requires_grad_() for _ in range(2)]
    optimizers = RowAdam(tables[:1], 0.1, fused=True), torch.optim.Adam(tables[1:], 0.1)

    def step(table, optimizer, rows):
        optimizer.zero_grad()
        F.embedding(rows, table, sparse=optimizer is optimizers[0]).sin().sum().backward()
        optimizer.step()

    for _ in range(3):
        for table, optimizer in zip(tables, optimizers, strict=True):
            step(table, optimizer, rows)
    torch.testing.assert_close(*tables)
    before = tables[0].detach().clone()
    step(tables[0], optimizers[0], torch.tensor([0]))
    assert (tables[0] != before).any(1).tolist() == [True] + [False] * 9
