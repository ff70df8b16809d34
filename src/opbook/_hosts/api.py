"""These public functions lead into each host, and import its framework when first called."""

import importlib.util
from collections.abc import Callable
from typing import Any

from opbook._op.op import Instance, Op
from opbook._symbolic import hosts


def _host(caller: str, op: object, package: str) -> Any:
    if not isinstance(op, Op | Instance):
        raise TypeError(f"{caller}: op must be an Op or an Instance; got {type(op).__name__}")
    if not importlib.util.find_spec(package):
        raise ModuleNotFoundError(
            f"{caller} needs {package}, which opbook's extra [{package}] installs", name=package
        )
    return hosts.adapter(package)


def to_torch(op: Op | Instance) -> Callable[..., Any]:
    """Return the op as a function that ``torch.compile`` and ``torch.export`` can trace whole.

    It takes what the op takes. An op called on tensors already has autograd, and works under
    ``torch.func``, autocast and checkpointing. ``torch.library.opcheck`` takes the result.
    """
    function: Callable[..., Any] = _host("to_torch", op, "torch").as_function(op)
    return function


def torch_module(op: Op, /, **params: Any) -> Any:
    """Return an instance of the op as a ``torch.nn.Module``, to be called on the op's inputs.

    Its aux arrays are buffers, empty until the first call or ``load_state_dict``. The op trains
    when the module does. A copy or a pickle has the same parameters and buffers, and a new state.
    """
    if isinstance(op, Instance):
        raise TypeError(
            "torch_module: op must be an Op, with its parameters by name; got an Instance"
        )
    _host("torch_module", op, "torch")
    from opbook._hosts.torch.module import OpModule  # It imports PyTorch.

    return OpModule(op.instance(**params))


def to_jax(op: Op | Instance) -> Callable[..., Any]:
    """Return the op as a pure function on JAX arrays, for ``jit``, ``grad`` and ``vmap``.

    It takes what the op takes, and trains only with ``train=True``. The new values of aux
    arrays and written arguments come back after the outputs, in one tuple. A random op needs
    ``key=``: a JAX key, or an integer.
    """
    function: Callable[..., Any] = _host("to_jax", op, "jax").as_function(op)
    return function


def to_tvm(op: Op | Instance) -> Callable[..., Any]:
    """Return a function that makes a call to the op in Relax, with its type and its gradient.

    It takes Relax expressions and the op's parameters, and gives what :func:`to_jax` does. A random
    op needs ``key=``: an integer, or an int64 tensor of one element. The compiled function runs on
    the CPU, in a process that has called ``to_tvm`` and has the op.
    """
    function: Callable[..., Any] = _host("to_tvm", op, "tvm").as_function(op)
    return function


def to_tensorflow(op: Op | Instance) -> Callable[..., Any]:
    """Return the op as a TensorFlow op on the CPU, for ``tf.function``, ``GradientTape`` and Keras.

    It takes what the op takes, gives what :func:`to_jax` does, and trains only with ``train=True``.
    A random op's ``key=`` is an integer or an int64 scalar tensor, and by default follows
    ``tf.random.set_seed``. Call this before you load a SavedModel that uses the op.
    """
    function: Callable[..., Any] = _host("to_tensorflow", op, "tensorflow").as_function(op)
    return function
