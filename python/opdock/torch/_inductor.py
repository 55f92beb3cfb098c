"""Lets graphs that inductor compiles run attention on opdock.

Inductor calls topk and sort through the dispatcher, where the shim meets them. Attention it has by
then turned into the op of one backend, which also gives a log-sum-exp. Where nothing reads that, a
pass puts in the shim's op, which decides when it runs between opdock and that backend."""

import hashlib
import operator
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend

from .._imports import after_import
from ._custom_ops import lasting_library

_COMPILER = "torch._inductor.compile_fx"  # it takes seconds to import, so the pass waits for it
_BACKENDS = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default: SDPBackend.FLASH_ATTENTION,
    torch.ops.aten._scaled_dot_product_flash_attention.default: SDPBackend.FLASH_ATTENTION,
    torch.ops.aten._scaled_dot_product_efficient_attention.default: SDPBackend.EFFICIENT_ATTENTION,
    torch.ops.aten._scaled_dot_product_cudnn_attention.default: SDPBackend.CUDNN_ATTENTION,
}


def _fake_attention(
    q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: float | None, backend: int
) -> Any:
    aten, options = torch.ops.aten, {"is_causal": causal, "scale": scale}
    if q.is_cpu:
        op, options = (
            aten._scaled_dot_product_flash_attention_for_cpu,
            options | {"attn_mask": mask},
        )
        return op(q, k, v, **options)[0]
    if backend == int(SDPBackend.FLASH_ATTENTION):
        return aten._scaled_dot_product_flash_attention(q, k, v, **options)[0]
    if backend == int(SDPBackend.EFFICIENT_ATTENTION):
        return aten._scaled_dot_product_efficient_attention(q, k, v, mask, False, **options)[0]
    return aten._scaled_dot_product_cudnn_attention(q, k, v, mask, False, **options)[0]


def _replace(graph: Any, node: Any) -> None:
    names = [argument.name for argument in node.target._schema.arguments]
    given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    only_output = all(user.target is operator.getitem and not user.args[1] for user in node.users)
    if not only_output or given.get("dropout_p") or not node.users:
        return
    mask = given.get("attn_mask", given.get("attn_bias"))
    args = given["query"], given["key"], given["value"], mask, given.get("is_causal", False)
    with graph.inserting_before(node):
        routed = graph.call_function(
            torch.ops.opdock_shim.attention.default,
            (*args, given.get("scale"), int(_BACKENDS[node.target])),
        )
    routed.meta |= {"val": node.meta["val"][0]}
    for user in list(node.users):
        user.replace_all_uses_with(routed)
        graph.erase_node(user)
    graph.erase_node(node)


def _add_pass(is_on: Callable[[], bool]) -> None:
    """As a device's pass, since a config's would hold for one thread, and is the user's to set."""
    from torch._inductor.codegen import common
    from torch._inductor.custom_graph_pass import CustomGraphModulePass
    from torch._inductor.virtualized import V

    def applies() -> bool:
        return is_on() and V.aot_compilation is not True  # a package must run without opdock

    class RouteAttention(CustomGraphModulePass):  # type: ignore[misc]
        def __init__(self, earlier: Any) -> None:
            self.earlier = earlier

        def __call__(self, module: Any) -> None:
            if self.earlier:
                self.earlier(module)
            for node in list(module.graph.nodes) if applies() else ():
                if node.op == "call_function" and node.target in _BACKENDS:
                    _replace(module.graph, node)

        def uuid(self) -> Any:
            """What inductor's caches know it by."""
            own = hashlib.sha256(Path(__file__).read_bytes()).hexdigest(), applies()
            return self.earlier.uuid() and (own, self.earlier.uuid()) if self.earlier else own

    common.init_backend_registration()
    for device in "cpu", "cuda":
        earlier = common.custom_backend_passes.get(device)
        common.custom_backend_passes[device] = RouteAttention(earlier)


def install(is_on: Callable[[], bool]) -> None:
    """For when the shim has been installed."""
    library = lasting_library("opdock_shim", "FRAGMENT")
    torch.library.register_fake("opdock_shim::attention", _fake_attention, lib=library)

    def add_pass() -> None:
        try:
            _add_pass(is_on)
        except (AttributeError, ImportError) as error:  # they are no public names
            told = f"opdock cannot run attention in graphs of this PyTorch's inductor: {error}"
            warnings.warn(told, RuntimeWarning, stacklevel=1)

    after_import(_COMPILER, add_pass)
