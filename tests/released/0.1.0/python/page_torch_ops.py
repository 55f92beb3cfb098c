import opdock.torch
import torch


@torch.compile(fullgraph=True, backend="aot_eager")
def route(logits):
    return torch.ops.opdock.moe_route(logits * 2, 2)


assert route(torch.tensor([[0.0, 3.0, 1.0]]))[1].tolist() == [[1, 2]]
