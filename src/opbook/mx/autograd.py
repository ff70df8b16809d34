"""The training flag of mxnet.autograd. Nothing is ever recorded."""

import contextlib as _contextlib
import typing as _typing

from opbook import _core
from opbook.mx import _absent

__all__ = ["is_recording", "is_training", "pause", "predict_mode", "set_training", "train_mode"]


def is_recording() -> bool:
    return False


def is_training() -> bool:
    return _core.default_train()


def set_training(train_mode: bool) -> bool:
    return _core.set_default_train(bool(train_mode))


@_contextlib.contextmanager
def pause(train_mode: bool = False) -> _typing.Iterator[None]:
    outer = set_training(train_mode)
    try:
        yield
    finally:
        set_training(outer)


def train_mode() -> _contextlib.AbstractContextManager[None]:
    return pause(True)


def predict_mode() -> _contextlib.AbstractContextManager[None]:
    return pause(False)


def __getattr__(name: str) -> _typing.Any:
    return _absent.attribute("mxnet.autograd", name)
