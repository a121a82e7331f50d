"""Device arrays: NumPy arrays behind a wall."""

import operator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from cupy.cuda import Device, device_work, state
from cupy.cuda.memory import allocate, pointers
from cupy.cuda.pinned import PinnedArray, pending

_LINES = (Path(__file__).parent / "offered.txt").read_text().splitlines()
OFFERED = {name: rest for name, *rest in map(str.split, _LINES)}
"""Names and parameters, as real CuPy has them."""


WAITING = {"bincount", "flatnonzero", "nonzero", "ndarray.nonzero", "unique"}
"""The size of their result depends on the values, so CuPy reads it back."""


def unwrap(value):
    if isinstance(value, ndarray):
        if value.device.id != state.device:
            raise ValueError(f"The array is on GPU {value.device.id}, but GPU {state.device} is current.")
        return value._values
    if not isinstance(value, type) and (hasattr(value, "__array_ufunc__") or hasattr(value, "nnz")):
        raise TypeError(f"Unsupported type {type(value)}")
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def wrap(value, device=None):
    """As in CuPy, a reduction gives an array of no dimensions, not a scalar."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(wrap, value))
    if value is None:
        return None
    value = np.asarray(value)
    if value.dtype.kind not in "biufc" or not value.dtype.isnative:
        raise ValueError(f"Unsupported dtype {value.dtype}")
    array = object.__new__(ndarray)
    array._values, array.device = value, device or Device()
    if value.base is None:
        allocate(value)
    return array


@device_work
def _call(name, work, args, kwargs):
    parameters = OFFERED[name]
    positional = parameters[: parameters.index("*")] if "*" in parameters else parameters
    if (len(args) > len(positional) and "..." not in parameters) or not set(kwargs) <= set(parameters):
        raise TypeError(f"cupy.{name} takes {parameters}")
    given = {**dict(zip(positional, args, strict=False)), **kwargs}
    if name == "bincount" and given.get("weights") is not None:
        raise TypeError("CuPy adds these weights atomically, so the result would vary from run to run.")
    if name.endswith("cumsum") and given.get("axis") is None and args[0].dtype.kind == "f":
        raise TypeError("CuPy gives a flat scan to CUB, whose float sums may vary from run to run.")
    if name in ("sort", "argsort", "ndarray.sort", "ndarray.argsort"):
        if given.get("kind") not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        kwargs = {**kwargs, "kind": "stable"}
    with np.errstate(all="ignore"):  # a GPU never warns
        result = work(*unwrap(args), **{key: unwrap(value) for key, value in kwargs.items()})
    source = args[0]._values if args and isinstance(args[0], ndarray) else None
    is_view = isinstance(result, np.ndarray) and source is not None and np.may_share_memory(result, source)
    state.operations += not is_view or given.get("out") is not None or name in ("ndarray.fill", "ndarray.sort")
    state.waits += name in WAITING
    for argument in (*args, *kwargs.values()):
        if isinstance(argument, ndarray) and argument._values is result:
            return argument
    return wrap(result)


def function(name):
    """CuPy's functions take no lists in place of arrays, though some take a list of arrays."""

    def on_device(*args, **kwargs):
        if args and isinstance(args[0], list) and not all(isinstance(a, ndarray) for a in args[0]):
            raise TypeError(f"cupy.{name} takes no list of host values")
        return _call(name, operator.attrgetter(name)(np), args, kwargs)

    on_device.__name__ = name
    return on_device


def _index(key):
    """CuPy does take host arrays as indices."""
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    state.uploads += isinstance(key, np.ndarray | list)
    state.waits += isinstance(key, np.ndarray | ndarray) and key.dtype == bool
    return key if isinstance(key, np.ndarray) else unwrap(key)


def _is_view(key):
    return all(isinstance(k, int | np.integer | slice) or k is None or k is ... for k in np.index_exp[key])


class ndarray:
    __hash__ = None

    shape, dtype, ndim, size, nbytes, itemsize, strides = (
        property(operator.attrgetter(f"_values.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides")
    )

    def __init__(self, *args, **kwargs):
        """AnnData's views call this after they have been made by `view`."""

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self._values.flags.c_contiguous, f_contiguous=self._values.flags.fortran)

    @property
    def T(self):
        return wrap(self._values.T, self.device)

    @property
    def __cuda_array_interface__(self):
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (self._values.ctypes.data, False), "version": 3}

    @device_work
    def get(self, stream=None, order="C", out=None, blocking=True):
        state.waits += 1
        state.bytes_to_host += self.nbytes
        if out is None:
            state.pageable_bytes += self.nbytes
            return self._values.copy()
        self._check_transfer(out)
        if blocking or not isinstance(out, PinnedArray):
            raise TypeError("Only a copy to page-locked memory that does not block is offered")
        out.view(np.uint8).fill(0x7B)
        pending().append(partial(np.copyto, out, unwrap(self).copy()))
        return out

    @device_work
    def set(self, arr):
        state.uploads += 1
        self._check_transfer(arr)
        if isinstance(arr, PinnedArray):
            pending().append(partial(np.copyto, unwrap(self), arr))
        else:
            state.pageable_bytes += self.nbytes
            unwrap(self)[...] = arr

    def _check_transfer(self, host):
        if not isinstance(host, np.ndarray) or (host.dtype, host.shape) != (self.dtype, self.shape):
            raise TypeError("Only a NumPy array of the same type and shape can be copied")

    def view(self, dtype=None, type=None):
        view = wrap(self._values.view(dtype or self.dtype), self.device)
        view.__class__ = type or self.__class__
        return view

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return f"cupy.{self._values!r}"

    def __reduce__(self):
        return wrap, (self.get(),)

    @device_work
    def __getitem__(self, key):
        state.operations += not _is_view(key)
        return wrap(self._values[key], self.device) if _is_view(key) else wrap(unwrap(self)[_index(key)])

    @device_work
    def __setitem__(self, key, value):
        state.operations += 1
        unwrap(self)[_index(key)] = unwrap(value)

    def __dlpack__(self, **kwargs):
        if getattr(pointers.get(id(self._values)), "managed", False):
            raise BufferError("Managed memory is DLPack's device type 13, which torch does not take.")
        return self._values.__dlpack__(**kwargs)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if method != "__call__" or ufunc.__name__ not in OFFERED:
            return NotImplemented
        # NumPy turns its scalars into arrays on the way here, and CuPy turns them back.
        inputs = tuple(x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in inputs)
        return _call(ufunc.__name__, ufunc, inputs, {k: v[0] if k == "out" else v for k, v in kwargs.items()})

    def __array_function__(self, func, types, args, kwargs):
        import cupy

        offered = getattr(cupy.linalg if "linalg" in func.__module__ else cupy, func.__name__, None)
        return NotImplemented if offered is None else offered(*args, **kwargs)


def _method(name):
    return lambda *args, **kwargs: _call(f"ndarray.{name}", getattr(np.ndarray, name), args, kwargs)


def _operator(name):
    @device_work
    def operate(self, *other):
        state.operations += 1
        if any(isinstance(value, list | tuple) for value in other):
            raise TypeError(f"Unsupported type {type(other[0])}")
        with np.errstate(all="ignore"):
            result = getattr(np.ndarray, name)(unwrap(self), *unwrap(other))
        return self if result is self._values else wrap(result)

    return operate


ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
for _name in (
    *(prefix + name for name in ARITHMETIC for prefix in ("", "r", "i")),
    *("matmul", "rmatmul", "neg", "abs", "invert", "lt", "le", "eq", "ne", "gt", "ge"),
):
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
for _name in OFFERED:
    if _name.startswith("ndarray."):
        setattr(ndarray, _name[8:], _method(_name[8:]))
