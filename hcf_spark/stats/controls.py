"""Design-matrix columns for observed controls."""

import numpy as np


def encode_controls(controls: np.ndarray, levels: tuple[int, ...]) -> np.ndarray:
    """Return numeric controls (`levels` is 0) unchanged, and categorical controls one-hot encoded."""
    columns = [
        values[:, None] == np.arange(count) if count else values[:, None]
        for values, count in zip(controls.T, levels, strict=True)
    ]
    return np.hstack([np.empty((len(controls), 0)), *columns])
