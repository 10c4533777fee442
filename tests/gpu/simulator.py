"""A simulated accelerator for machines without a GPU.

Its tensors compute on the CPU but enforce CUDA's rules: they combine with no CPU tensor other than
a scalar or an index, and do not convert to numpy. Triton's interpreter runs kernels on them. torch
cannot unregister a backend, so this module needs a separate process.
"""

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
from triton.runtime.interpreter import GridExecutor

from kgdb.utils import device

BACKEND_NAME, CPU, aten = "standin", torch.device("cpu"), torch.ops.aten
INDEXING_OPERATORS = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
FACTORY_OPERATORS = [
    aten.empty,
    aten.empty_strided,
    aten.arange,
    aten.eye,
    aten.randperm,
    aten._copy_from,
]
FACTORY_OPERATORS += [aten._efficientzerotensor, aten.linspace]
_LIBRARY = torch.library.Library("aten", "IMPL")


class SimulatedTensor(torch.Tensor):
    """A CPU tensor, `inner`, that reports the simulated device."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = inner.shape, inner.stride(), inner.storage_offset()
        self = cls._make_wrapper_subclass(
            cls, *layout, dtype=inner.dtype, device=f"{BACKEND_NAME}:0"
        )
        torch._C._set_conj(self, inner.is_conj())
        torch._C._set_neg(self, inner.is_neg())
        self.inner = inner
        return self

    def __repr__(self):
        return f"SimulatedTensor({self.inner})"

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return SimulatedTensor(tensors["inner"])

    def untyped_storage(self):
        return self.inner.untyped_storage()

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments, options=None):
        return dispatch_operator(operator, *arguments, **options or {})


def unwrap(value):
    if isinstance(value, (list, tuple)):
        return type(value)(map(unwrap, value))
    return value.inner if isinstance(value, SimulatedTensor) else value


def dispatch_operator(operator, *arguments, **options):
    """Run `operator` on the CPU. Raise RuntimeError if its operands are on different devices."""
    packet, target_device = operator.overloadpacket, options.get("device")
    if packet is aten._copy_from:
        unwrap(arguments[1]).copy_(unwrap(arguments[0]))
        return arguments[1]
    if packet is not aten.copy_:
        operands = (
            [arguments[0], *arguments[2:3]]
            if packet in INDEXING_OPERATORS
            else (arguments, options)
        )
        for value in tree_leaves(operands):
            # CUDA takes a CPU scalar as an operand, but does not write to one.
            is_written = value is arguments[0] and operator._schema.is_mutable
            if torch.is_tensor(value) and value.is_cpu and (value.ndim or is_written):
                raise RuntimeError(f"{operator} was given tensors on two devices")
    cpu_options = {
        name: CPU if name == "device" else unwrap(value) for name, value in options.items()
    }
    result = operator(*unwrap(arguments), **cpu_options)
    if target_device and target_device.type != BACKEND_NAME:
        return result
    if operator._schema.is_mutable and torch.Tag.inplace_view not in operator.tags:
        return options.get("out", arguments[0] if result is not None else None)
    result = tree_map(
        lambda value: SimulatedTensor(value) if torch.is_tensor(value) else value, result
    )
    if torch.Tag.inplace_view in operator.tags:
        return return_and_correct_aliasing(operator, arguments, options, result)
    return result


def install():
    """Register the backend, make kgdb select it, and return its device."""
    _setup_privateuseone_for_python_backend(BACKEND_NAME)
    for factory in FACTORY_OPERATORS:
        for name in factory.overloads():
            if "out" not in name and torch._C._dispatch_has_kernel(
                (operator := getattr(factory, name)).name()
            ):
                _LIBRARY.impl(
                    operator,
                    lambda *a, _o=operator, **k: dispatch_operator(_o, *a, **k),
                    "PrivateUse1",
                )

    launch, resolve_device, generator = (
        GridExecutor.__call__,
        device.resolve_device,
        torch.Generator,
    )

    class Generator(generator):
        def __new__(cls, torch_device=None):
            return generator.__new__(cls)

    def launch_unwrapped(self, *arguments, **options):
        assert not any(torch.is_tensor(value) and value.is_cpu for value in arguments)
        return launch(self, *unwrap(arguments), **options)

    GridExecutor.__call__, torch.Generator = launch_unwrapped, Generator
    # The backend does not support sparse tensors.
    embedding = torch.embedding
    torch.embedding = lambda *arguments: embedding(*arguments[:4], False)
    device.resolve_device = lambda name: (
        resolve_device(name) if name == "cpu" else torch.device(BACKEND_NAME, 0)
    )
    device.has_fast_bfloat16 = lambda torch_device: False
    return torch.device(BACKEND_NAME, 0)
