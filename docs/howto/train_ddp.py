"""Trains a model with two of the cookbook's ops on two processes. Each prints what it learned."""

import sys
import tempfile
from pathlib import Path

import torch
from torch import distributed, nn

import opbook

COOKBOOK = Path(__file__).resolve().parents[2] / "cookbook"


# [model]
class Model(nn.Module):
    def __init__(self, batch_norm: opbook.Op, swiglu: opbook.Op) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(2, 16), nn.Linear(8, 1)
        self.gamma, self.beta = nn.Parameter(torch.ones(16)), nn.Parameter(torch.zeros(16))
        self.norm, self.swiglu = opbook.torch_module(batch_norm), opbook.torch_module(swiglu)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, up = self.norm(self.first(x), self.gamma, self.beta).chunk(2, dim=1)
        return self.last(self.swiglu(gate, up))[:, 0]


def train(rank: int, ops: list[opbook.Op], meeting_place: str) -> None:
    distributed.init_process_group("gloo", init_method=meeting_place, rank=rank, world_size=2)
    torch.manual_seed(rank)  # Each process has data of its own.
    model = nn.parallel.DistributedDataParallel(Model(*ops))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(100):
        x = torch.randn(256, 2)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), x.prod(1)).backward()
        optimizer.step()
    sys.stdout.write(f"2 x 0.5 is about {model.eval()(torch.tensor([[2, 0.5]])).item():.6f}\n")
    distributed.destroy_process_group()


if __name__ == "__main__":
    ops = [
        opbook.build(COOKBOOK / "03_aux_states").batch_norm,
        opbook.build(COOKBOOK / "01_elementwise").swiglu,
    ]
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (ops, f"file://{folder}/store"), nprocs=2)
# [/model]
