"""One transformer layer, split over the ranks and compared with the same layer on one.

    mpirun -n 2 python layer.py [DEVICE]
    torchrun --nproc-per-node 2 layer.py [DEVICE]

Each rank has some heads and some of the MLP's columns. DEVICE is cpu or cuda.
"""

import os
import sys

import torch
from torch.nn import functional

import opdock

TOKENS, HEADS, DEPTH, EPS = 48, 8, 32, 1e-6
WIDTH = HEADS * DEPTH
Weights = dict[str, torch.Tensor]


def make_weights(device: str) -> Weights:
    shapes = dict.fromkeys(("q", "k", "v", "o"), (WIDTH, WIDTH))
    shapes |= {"up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    weights = {name: torch.randn(shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
    weights |= {name: 1 + torch.rand(WIDTH) for name in ("q_norm", "k_norm", "norm")}
    return {name: each.to(device) for name, each in weights.items()}


def shard(weights: Weights, comm: opdock.Comm) -> Weights:
    axes = {"q": 1, "k": 1, "v": 1, "up": 1, "o": 0, "down": 0, "q_norm": 0, "k_norm": 0}
    return weights | {
        name: weights[name].chunk(comm.size, axis)[comm.rank] for name, axis in axes.items()
    }


def attend(*qkv: torch.Tensor) -> torch.Tensor:
    q, k, v = (each.view(1, TOKENS, -1, DEPTH).transpose(1, 2) for each in qkv)
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return mixed.transpose(1, 2).reshape(TOKENS, -1)


def whole_layer(x: torch.Tensor, w: Weights) -> torch.Tensor:
    q = functional.rms_norm(x @ w["q"], [WIDTH], w["q_norm"], EPS)
    k = functional.rms_norm(x @ w["k"], [WIDTH], w["k_norm"], EPS)
    r = attend(q, k, x @ w["v"]) @ w["o"] + x
    normed = functional.rms_norm(r, [WIDTH], w["norm"], EPS)
    return functional.gelu(normed @ w["up"]) @ w["down"] + r


def split_layer(x: torch.Tensor, w: Weights, comm: opdock.Comm) -> torch.Tensor:
    q, k = comm.qk_norm(x @ w["q"], x @ w["k"], w["q_norm"], w["k_norm"], EPS)
    normed, r = comm.all_reduce_rmsnorm(attend(q, k, x @ w["v"]) @ w["o"], x, w["norm"], EPS)
    return comm.all_reduce(functional.gelu(normed @ w["up"]) @ w["down"]) + r


def connect(kind: str) -> opdock.Comm:
    local = int(os.environ.get("LOCAL_RANK", os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", 0)))
    device = f"cuda:{local % torch.cuda.device_count()}" if kind == "cuda" else kind
    if "LOCAL_RANK" not in os.environ:
        from mpi4py import MPI

        return opdock.Comm.from_mpi(MPI.COMM_WORLD, device)
    torch.distributed.init_process_group("gloo")
    comm = opdock.Comm.from_torch(device=device)
    torch.distributed.destroy_process_group()  # it serves the set-up alone
    return comm


def main() -> None:
    with connect(sys.argv[1] if len(sys.argv) > 1 else "cpu") as comm:
        if HEADS % comm.size:
            sys.exit(f"{comm.size} ranks cannot share {HEADS} heads")
        device = comm.device.replace("cpu:0", "cpu")
        torch.manual_seed(0)
        weights, x = make_weights(device), torch.randn(TOKENS, WIDTH).to(device)
        split = split_layer(x, shard(weights, comm), comm).cpu()
        comm.check()
        torch.testing.assert_close(split, whole_layer(x, weights).cpu(), rtol=1e-4, atol=1e-4)
        print(f"rank {comm.rank} of {comm.size} matches the single-rank layer\n", end="")


if __name__ == "__main__":
    main()
