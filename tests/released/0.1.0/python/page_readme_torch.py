import opdock
import torch

with opdock.torch.enable():  # or call it once, with no `with`
    values, tokens = torch.randn(8, 50257).topk(50)
