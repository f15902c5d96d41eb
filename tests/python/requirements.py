"""Marks that skip a test on a machine that cannot run it."""

import ctypes
import importlib.util
from functools import cache

import pytest


@cache
def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def needs_gpu_and(*modules):
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing) or not has_gpu(), reason=f"needs {' and '.join(missing) or 'a GPU'}")
