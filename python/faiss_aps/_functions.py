"""The other names of the `faiss` module that ordinary programs use."""

import numpy as np

from . import _core
from ._arrays import FLOAT32, Floats, output
from ._attributes import Attributes, Setting
from ._index import Index, handle_of


def normalize_L2(x: Floats) -> None:
    """Scale each row to length 1, in place. A row of zeros stays so."""
    rows = output("x", x, np.shape(x), FLOAT32)
    _core.normalize(rows[np.newaxis] if rows.ndim == 1 else rows)


def downcast_index(index: Index) -> Index:
    """Return the index, which has the attributes of all its layers already."""
    handle_of(index)
    return index


def extract_index_ivf(index: Index) -> Index:
    """Return the index if it has an IVF layer, whose attributes are its own."""
    if not hasattr(handle_of(index), "nlist"):
        raise RuntimeError("the index has no IVF layer")
    return index


class ParameterSpace:
    """Sets our attributes, and FAISS's other settings such as "efSearch", by name."""

    __slots__ = ()

    def set_index_parameter(self, index: Index, name: str, value: float) -> None:
        if isinstance(vars(Attributes).get(name), Setting):
            setattr(index, name, int(value) if float(value).is_integer() else value)
        else:
            handle_of(index).set_parameter(name, value)

    def set_index_parameters(self, index: Index, description: str) -> None:
        """Apply a list like "nprobe=4,recall_target=0.9"."""
        pairs = [item.partition("=") for item in description.replace(",", " ").split()]
        for name, value in [(name, float(value)) for name, _, value in pairs]:
            self.set_index_parameter(index, name, value)
