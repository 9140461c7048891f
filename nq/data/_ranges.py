"""Index arithmetic for many short ranges at once."""

import numpy as np


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The numbers in each range, one range after another."""
    shifts = (starts + sizes - sizes.cumsum()).repeat(sizes)
    return np.add(shifts, np.arange(len(shifts)), out=shifts)


def following(values: np.ndarray, width: int) -> np.ndarray:
    """[places] to a view [width, places]: each value and those after it, then zeros."""
    padded = np.concatenate([values, np.zeros(width, values.dtype)])
    return np.ndarray((width, len(values)), values.dtype, padded, strides=padded.strides * 2)


def is_within(room: np.ndarray, width: int) -> np.ndarray:
    """[width, places]: whether k is below a place's room."""
    kind = np.min_scalar_type(width)  # Narrow numbers compare faster.
    return np.arange(width, dtype=kind)[:, None] < room.clip(0, width).astype(kind)
