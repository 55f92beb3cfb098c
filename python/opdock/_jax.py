"""A call that JAX traces becomes a custom call of XLA's, which xla_handler.c runs."""

import contextvars
import functools
import json
from typing import Any

import jax
import numpy

from . import _core, _signatures
from ._jax_batching import RULES, Arguments
from ._libraries import numpy_library
from ._packed import Packed

_TARGET, _GRAPH_TARGET = "opdock", "opdock_graph"  # XLA may put the second in a CUDA graph
_SCRATCH_ALIGNMENT = 256
_HOST = "cpu:0"


@functools.cache
def _register_handlers() -> None:
    if jax.__version_info__ < (0, 10):
        raise TypeError(f"opdock can be traced by JAX 0.10 or later, and this is {jax.__version__}")
    cpu, cuda, cuda_graph = _core.xla_handlers()
    jax.ffi.register_ffi_target(_TARGET, cpu, "cpu")
    jax.ffi.register_ffi_target(_GRAPH_TARGET, cpu, "cpu")
    jax.ffi.register_ffi_target(_TARGET, cuda, "CUDA")
    jax.ffi.register_ffi_target(_GRAPH_TARGET, cuda_graph, "CUDA")


def _device(engine: _core.Engine, given: Arguments) -> str:
    """The device to plan for. Only the compiler will know where the program runs."""
    for value in given.values():
        if isinstance(value, Packed):
            return value.device
    chosen = jax.config.jax_default_device or jax.local_devices()[0]
    if getattr(chosen, "platform", chosen) == "cpu":
        return _HOST
    # All are opened now, since the handler may first run within a graph capture.
    names = [
        engine.device(f"cuda:{gpu.local_hardware_id}") for gpu in jax.local_devices(backend="cuda")
    ]
    return names[0] if isinstance(chosen, str) else f"cuda:{chosen.local_hardware_id}"


def _as_jax(culprit: str, array: Any) -> Any:
    if isinstance(array, _core.Tensor):
        return jax.dlpack.from_dlpack(array)
    if not isinstance(array, jax.Array | numpy.ndarray | numpy.generic):
        raise TypeError(f"{culprit} must be a JAX or NumPy array, not {type(array).__name__}")
    if isinstance(array, numpy.ma.MaskedArray):
        raise TypeError(f"{culprit} is a masked array, whose mask would be lost; use its filled()")
    return jax.numpy.asarray(array)


def _with_jax_arrays(signature: _signatures.Signature, given: Arguments) -> Arguments:
    """The same arguments, with JAX's arrays in place of any others."""
    converted = dict(given)
    for param in signature.params:
        value, culprit = given.get(param.name), f"{signature.name}: {param.name}"
        if value is not None and param in signature.out:
            raise TypeError(f"{culprit} cannot be given, since JAX's arrays never change")
        if param.is_array and isinstance(value, Packed):
            converted[param.name] = Packed(_as_jax(culprit, value.data), value.layout)
        elif param.is_array and hasattr(value, "shape"):
            converted[param.name] = _as_jax(culprit, value)
    return converted


def _is_float(array: Any) -> bool:
    return isinstance(array, jax.Array) and jax.numpy.issubdtype(array.dtype, numpy.floating)


def _with_weak_numbers(signature: _signatures.Signature, given: Arguments) -> Arguments:
    """jit turns a Python number into a 0-d array of a weak type, which is to act as the number did.
    It takes the dtype of a float on the other side. One that has no other side becomes a float."""
    sides = [param.name for param in signature.inputs if param.may_be_number]
    weak = [n for n in sides if getattr(given.get(n), "weak_type", False) and not given[n].ndim]
    floats = [
        given[name].dtype for name in sides if name not in weak and _is_float(given.get(name))
    ]
    dtype = floats[0] if floats else float if len(sides) == 1 else None
    return given | {name: jax.numpy.asarray(given[name], dtype) for name in weak}


def _arrays(signature: _signatures.Signature, given: Arguments) -> Arguments:
    """The arguments that XLA passes, in the op's order."""
    names = (param.name for param in signature.params if param.is_array)
    return {name: given[name] for name in names if isinstance(given.get(name), jax.Array | Packed)}


def _placeholder(engine: _core.Engine, culprit: str, array: Any, device: str) -> Any:
    try:
        dtype = numpy_library().types[array.dtype]
    except TypeError as error:
        raise TypeError(f"{culprit} {error}") from None
    if not all(isinstance(length, int) for length in array.shape):
        raise TypeError(f"{culprit} has the symbolic shape {array.shape}; opdock needs numbers")
    return engine.placeholder(_core.TYPES[dtype], array.shape, device)


def _with_placeholders(
    op: _core.Op, name: str, given: Arguments, arrays: Arguments, device: str
) -> Arguments:
    arguments = dict(given)
    for param, array in arrays.items():
        empty = _placeholder(op.engine, f"{name}: {param}", array, device)
        value = given[param]
        arguments[param] = Packed(empty, value.layout) if isinstance(value, Packed) else empty
    return arguments


def _varying_alike(arrays: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Within shard_map, every argument and result varies along each axis that any argument does.
    Returns the arguments, and the keywords that give a result that type."""
    axes = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    every = frozenset().union(*axes)
    arrays = [
        array if own == every else jax.lax.pcast(array, tuple(every - own), to="varying")
        for array, own in zip(arrays, axes, strict=True)
    ]
    if not every:
        return arrays, {}
    sharding = jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())
    return arrays, {
        "sharding": sharding,
        "manual_axis_type": jax.typeof(arrays[0]).manual_axis_type,
    }


def _narrowed(result: Any) -> Any:
    """Unless x64 is on, JAX has no arithmetic for 64 bits."""
    return jax.lax.convert_element_type(result, jax.dtypes.canonicalize_dtype(result.dtype))


def _fits_a_graph(op: _core.Op, arguments: Arguments, outputs: list[Any]) -> bool:
    """A graph cannot hold a call that waits, as packing and the host's kernels do. Some releases of
    XLA also refuse one that launches nothing."""
    if any(layout or 0 in shape for _, _, shape, layout in outputs):
        return False
    explained = json.loads(op.explain(**arguments))
    return not explained["on_host"] and " on the host" not in (explained["steps"] or "")


def _custom_call(
    op: _core.Op, signature: _signatures.Signature, device: str, given: Arguments
) -> Any:
    """Under vmap, this makes one call for each element of the batch."""
    arrays = {
        name: x.data if type(x) is Packed else x for name, x in _arrays(signature, given).items()
    }
    arguments = _with_placeholders(op, signature.name, given, arrays, device)
    outputs, scratch = op.plan(**arguments)

    inputs, varying = _varying_alike(list(arrays.values()))
    if device != _HOST:
        # XLA folds a slice into the call that reads it, and fails to compile a slice of a slice.
        inputs = jax.lax.optimization_barrier(inputs)
    dtypes = numpy_library().dtypes
    shapes = [(shape, dtypes[_core.TYPES.index(dtype)]) for _, dtype, shape, _ in outputs]
    shapes.append(((scratch and scratch + _SCRATCH_ALIGNMENT,), numpy.uint8))
    *results, _ = jax.ffi.ffi_call(
        _GRAPH_TARGET if device != _HOST and _fits_a_graph(op, arguments, outputs) else _TARGET,
        [jax.ShapeDtypeStruct(*each, **varying) for each in shapes],
        vmap_method="sequential",
        input_output_aliases={
            list(arrays).index(name): position
            for position, (name, *_) in enumerate(outputs)
            if name in arrays
        },
    )(*inputs, call=op.keep_for_xla(**arguments))
    results = [
        Packed(result, layout) if layout else _narrowed(result)
        for result, (*_, layout) in zip(results, outputs, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


def _batchable_call(
    op: _core.Op, signature: _signatures.Signature, device: str, given: Arguments
) -> Any:
    """Under vmap, this makes one call for the whole batch if the op's rule can."""
    arrays = _arrays(signature, given)
    others = {name: value for name, value in given.items() if name not in arrays}
    flags = contextvars.copy_context()  # the rule may run after their `with` block has ended

    def single(arrays: Arguments) -> Any:
        return _custom_call(op, signature, device, others | arrays)

    def batched(size: int, in_batched: list[Arguments], arrays: Arguments) -> tuple[Any, Any]:
        mapped = {name for name, each in in_batched[0].items() if any(jax.tree.leaves(each))}
        call = functools.partial(_batchable_call, op, signature, device)
        results = RULES[signature.name](call, others | arrays, mapped, size)
        if results is None:
            axes = {name: 0 if name in mapped else None for name in arrays}
            results = jax.vmap(single, (axes,))(arrays)
        return results, jax.tree.map(lambda _: True, results)

    function = jax.custom_batching.custom_vmap(single)
    function.def_vmap(lambda *args: flags.copy().run(batched, *args))
    return function(arrays)


def call_traced(op: _core.Op, given: Arguments) -> Any:
    """`given` holds the arguments by name, and perhaps `impl`."""
    signature = _signatures.parse(op.signature())
    if signature.collective:
        raise TypeError(
            f"{signature.name}: a collective cannot be traced by JAX, which may reorder or drop "
            "calls; call it outside of jit"
        )
    _register_handlers()
    given = _with_weak_numbers(signature, _with_jax_arrays(signature, given))
    call = _batchable_call if signature.name in RULES else _custom_call
    return call(op, signature, _device(op.engine, given), given)


def _flatten(packed: Packed) -> tuple[tuple[Any], str]:
    data = packed.data
    return (
        jax.dlpack.from_dlpack(data) if isinstance(data, _core.Tensor) else data,
    ), packed.layout


jax.tree_util.register_pytree_node(Packed, _flatten, lambda layout, data: Packed(data[0], layout))
