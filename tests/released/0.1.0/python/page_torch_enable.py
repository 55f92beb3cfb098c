import opdock
import torch

x = torch.randn(64, 4096, requires_grad=True)
with opdock.torch.enable(only=["topk", "sort"]):
    opdock.torch.stats(reset=True)
    x.topk(8).values.sum().backward()
    x[0, :9].topk(2)
assert x.grad.sum() == 64 * 8
