"""All that is made from the ops' signatures: headers, stubs, schemas, shapes and the manual."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from pages import signatures
from torch.export import Dim, export

import opdock.torch
from opdock import _signatures
from opdock._context import default_context
from opdock.torch._schemas import overloads

ROOT = Path(__file__).parents[2]
OPS = torch.ops.opdock
INDEX = "*, ScalarType? index_dtype=None"
RELEASED = [
    "lt.Tensor(Tensor a, Tensor b) -> Tensor",
    "ne.Scalar(Tensor a, Scalar b) -> Tensor",
    "lerp.Tensor(Tensor start, Tensor end, Tensor weight) -> Tensor",
    "lerp.Scalar(Tensor start, Tensor end, Scalar weight) -> Tensor",
    "copy(Tensor src, *, ScalarType? dtype=None) -> Tensor",
    f"topk(Tensor x, SymInt k, int axis=-1, bool largest=True, bool sorted=True, {INDEX}) "
    "-> (Tensor, Tensor)",
    "partition(Tensor x, SymInt kth, int axis=-1) -> Tensor",
    f"argpartition(Tensor x, SymInt kth, int axis=-1, {INDEX}) -> Tensor",
    "sort(Tensor x, int axis=-1, bool descending=False) -> Tensor",
    f"argsort(Tensor x, int axis=-1, bool descending=False, {INDEX}) -> Tensor",
    "moe_route(Tensor logits, SymInt k, str scoring='softmax', Tensor? bias=None, int groups=1, "
    "int top_groups=1, bool renormalize=True, float scale=1.0) -> (Tensor, Tensor)",
    "attention(Tensor q, Tensor k, Tensor v, Tensor? mask=None, bool causal=False, "
    "float? scale=None, Tensor? kv_len=None, *, str corner='top_left') -> Tensor",
]


def schemas(op):
    """Without `impl`, which each has as its last keyword."""
    return [re.sub(r"(, \*)?, str\? impl=None", "", each.schema) for each in overloads(op)]


def test_the_schemas_of_the_first_release_hold():
    """Attention has gained keywords, which have defaults."""
    todays = [schema for op in _signatures.builtin() for schema in schemas(op)]
    added = r"int\? window=None, [^)]* str precision='full', "
    assert set(RELEASED) <= {re.sub(added, "", schema) for schema in todays}


def test_the_manual_has_todays_signatures():
    page = signatures.PAGE.read_text()
    assert "| `qk_norm` | `comm, q, k, q_weight, k_weight, eps` | `q_out, k_out` |" in page
    assert page == signatures.updated(page)


def test_they_are_those_that_the_library_has():
    listed = [op["name"] for op in opdock.list()["ops"]]
    assert [op.name for op in _signatures.builtin()] == listed
    for op in _signatures.builtin():
        loaded = _signatures.parse(default_context()._find(op.name)[0].signature())
        assert loaded == op._replace(params=[p._replace(choice_name="") for p in op.params])


NEW_FAMILY = """
#include "common/signature.h"
CHOICES(activation, "ACT_", "silu", "gelu");
OP(gate, "a \\"gated\\" product", {
    INPUT(x, "the left"),
    INPUT_OR_NUMBER(y, "the right"),
    CHOICE(activation, activations, "applied to x"),
    OPTION(clip, INT, 7, "the most"),
    OUTPUT(out, "like x"),
});
"""
HOST = """
#include <opdock/ops.h>
static opdock_status call(opdock_device *device, const opdock_op *op, const opdock_value *args,
                          uint32_t count, const opdock_options *options) {
    return count == 5 && args[OPDOCK_GATE_Y].as.f == 0.5 && args[OPDOCK_GATE_CLIP].as.i == 7 &&
           args[OPDOCK_GATE_ACTIVATION].as.i == OPDOCK_ACT_GELU ? OPDOCK_OK : OPDOCK_ERROR_VALUE;
}
int main(void) {
    const opdock_api api = {.call = call};
    opdock_gate_options how = OPDOCK_GATE_DEFAULTS;
    how.activation = OPDOCK_ACT_GELU;
    return opdock_gate(&(opdock_ops){&api}, NULL, NULL, opdock_float_value(0.5), &how, NULL, NULL);
}
"""


def test_a_new_signature_gives_its_wrapper_stub_and_schema(tmp_path):
    def output_of(*words, source=None):
        return subprocess.check_output(words, input=source, text=True, cwd=tmp_path)

    includes = [f"-I{folder}" for folder in (ROOT / "ops", ROOT / "core/include", tmp_path)]
    generator = [*(ROOT / "ops/generate").glob("*.c"), "-DOPDOCK_GENERATING", "-o", "generate"]
    output_of("cc", "-std=c11", *includes, *generator, "-xc", "-", source=NEW_FAMILY)
    (tmp_path / "opdock").mkdir()
    for name in "positions.h", "ops.h", "ops.json":
        (tmp_path / "opdock" / name).write_text(output_of("./generate", name))
    output_of("cc", "-std=c11", "-Werror", *includes, "-xc", "-", source=HOST)
    output_of("./a.out")

    stubs = output_of(sys.executable, ROOT / "python/write_stubs.py", "opdock/ops.json")
    assert (
        "def gate(x: _A, y: _Shaped | float, activation: Literal['silu', 'gelu'] = 'silu'" in stubs
    )
    (gate,) = _signatures.read(tmp_path / "opdock/ops.json")
    assert gate.help == 'a "gated" product'
    schema = "gate.Scalar(Tensor x, Scalar y, str activation='silu', int clip=7) -> Tensor"
    assert schema in schemas(gate)


def exported(function, example, axes):
    """`axes` names, for each argument, the axes that may vary."""

    class Module(torch.nn.Module):
        def forward(self, *args):
            return function(*args)

    dynamic = (tuple(dict.fromkeys(each, Dim.DYNAMIC) for each in axes),)
    return export(Module(), example, dynamic_shapes=dynamic).module()


def doubled(function):
    """Uses the traced shape, which a wrong one would then spoil."""

    def work(*args):
        results = function(*args)
        results = results if isinstance(results, tuple) else (results,)
        return [x + torch.ones(x.shape, dtype=x.dtype) for x in results]

    return work


def attention_inputs(batch, heads, key_heads, queries, keys, depth, wide):
    shapes = [(heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, wide)]
    return tuple(torch.randn(batch, *shape) for shape in shapes)


@pytest.mark.parametrize(
    ("function", "make", "other"),
    [
        (OPS.attention, attention_inputs, (2, 6, 3, 5, 7, 8, 9)),
        (OPS.lerp, lambda a, b: (torch.rand(a, 1), torch.rand(1, b), torch.rand(a, b)), (2, 3)),
        (
            lambda x, like: OPS.topk(x, like.shape[0], 0),
            lambda n, m, k: (torch.rand(n, m), torch.rand(k)),
            (7, 5, 3),
        ),
        (
            lambda x, bias: OPS.moe_route(x, 2, "sigmoid", bias, 2),
            lambda n, m: (torch.rand(n, m), torch.rand(m)),
            (3, 10),
        ),
    ],
    ids=["attention", "lerp", "topk", "moe_route"],
)
def test_lengths_that_were_equal_in_the_example_may_differ_later(function, make, other):
    example = make(*[4] * len(other))
    axes = [[axis for axis, length in enumerate(x.shape) if length > 1] for x in example]
    args, work = make(*other), doubled(function)
    torch.testing.assert_close(exported(work, example, axes)(*args), work(*args))


def test_a_length_may_depend_on_the_data():
    work = doubled(lambda x: OPS.topk(x[x[:, 0] > 0], 2))
    module, x = exported(work, (torch.randn(6, 5),), [[]]), torch.randn(6, 5)
    torch.testing.assert_close(module(x), work(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: OPS.topk(x, 9), "k is 9; it must be from 0 to 4"),
        (lambda x: OPS.lt(x, x[0, :3]), "do not broadcast"),
        (lambda x: OPS.sort(x.cfloat()), "x has the dtype torch.complex64, which opdock lacks"),
        (lambda x: OPS.moe_route(x, 1, "softmax groups=2"), "scoring must be one of"),
    ],
)
def test_a_bad_call_fails_when_it_is_traced(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.empty(2, 4, device="meta"))
