"""MindSpore's layers: this is `mindspore.nn`. It has each public Cell class that a module here lists or defines."""

from types import ModuleType

from ..cell import Cell
from . import (
    activations,
    adaptive_optimizers,
    attention,
    basic,
    containers,
    convolution,
    images,
    imported,
    losses,
    mathematics,
    mint,
    mint_weighted,
    normalization,
    optimizers,
    padding,
    pooling,
    recurrent,
    schedules,
    wrappers,
)


def _layers(module: ModuleType) -> dict[str, type[Cell]]:
    cells = {name: each for name, each in vars(module).items() if isinstance(each, type) and issubclass(each, Cell)}
    own = [name for name, each in cells.items() if name[0] != "_" and each.__module__ == module.__name__]
    return {name: cells[name] for name in getattr(module, "__all__", own) if name in cells}


_FAMILIES = (
    *(activations, attention, basic, containers, convolution, images, imported, losses, mathematics, normalization),
    *(optimizers, padding, pooling, adaptive_optimizers, recurrent, schedules, wrappers),
)
_EXTENDED = "AvgPool1d AvgPool2d AvgPool3d Dropout Dropout2d Embedding L1Loss LayerNorm LogSoftmax MaxPool2d PReLU"

MINT = _layers(mint) | _layers(mint_weighted) | mint.SHARED | {"Cell": Cell}
LAYERS = {name: each for family in _FAMILIES for name, each in _layers(family).items()}
LAYERS |= {f"{name}Ext": MINT[name] for name in _EXTENDED.split()} | {"Cell": Cell, "Linear": MINT["Linear"]}
get_activation = activations.get_activation

globals().update(LAYERS)
__all__ = list(LAYERS)  # pyright: ignore[reportUnsupportedDunderAll]
