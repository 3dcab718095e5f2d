"""What the codec needs to know of the tables and columns of pandas, polars and pyarrow. It imports none of them."""

import sys
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import EncodeError


def _is(value: object, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return any(isinstance(value, getattr(module, name, ())) for name in classes) if module else False


def columns_of(table: Any) -> Iterable[tuple[Any, Any]] | None:
    """Return the name and the values of each column, or None for what is not a table."""
    if _is(table, "pandas", "DataFrame"):
        return list(table.items())
    if _is(table, "polars", "DataFrame"):
        return zip(table.columns, table.get_columns(), strict=True)
    if _is(table, "pyarrow", "Table", "RecordBatch"):
        return zip(table.column_names, table.columns, strict=True)
    return None


def entries_of(mapping: Any, role: str) -> dict[Any, Any]:
    """Return a mapping or a table as a dict. `role` is what errors call an entry."""
    pairs = columns_of(mapping)
    if pairs is None and not hasattr(mapping, "items"):
        is_unrun = role == "output" and isinstance(mapping, Generator | AsyncGenerator | Coroutine)
        advice = "; a handler must itself yield or be async, and so must a decorator's wrapper" if is_unrun else ""
        raise TypeError(f"{role}s must be a dict from name to array, or a table, not {type(mapping).__name__}{advice}")
    entries = {}
    for name, value in mapping.items() if pairs is None else pairs:
        if name in entries:
            raise EncodeError(f"{role} {name!r} occurs twice")
        entries[name] = value
    return entries


class PandasColumn:
    def __init__(self, values: Any) -> None:
        self.values = values

    def holds_floats(self) -> bool:
        dtype = self.values.dtype
        return (dtype.categories.dtype if hasattr(dtype, "categories") else dtype).kind in "fc"

    def missing(self) -> NDArray[np.bool_]:
        return np.asarray(self.values.isna())

    def to_numpy(self) -> NDArray[Any]:
        return np.asarray(self.values)

    def is_flat(self) -> bool:
        """Whether numpy reads the column unchanged, once nothing is missing."""
        return True

    def lists(self) -> None:
        """pandas keeps lists as Python objects."""

    def to_list(self) -> list[Any]:
        # `astype`, since `to_numpy` takes a categorical's integers through float64.
        items = np.array(self.values.astype(object), object)
        items[self.missing()] = None
        return list(items)


class PolarsColumn:
    def __init__(self, values: Any) -> None:
        self.values = values

    def holds_floats(self) -> bool:
        return bool(self.values.dtype.is_float())

    def missing(self) -> NDArray[np.bool_]:
        return np.asarray(self.values.is_null())

    def to_numpy(self) -> NDArray[Any]:
        # `np.asarray` would pad each string to the longest, and drop trailing NULs.
        return np.asarray(self.values.to_numpy())

    def is_flat(self) -> bool:
        dtype = self.values.dtype
        return not dtype.is_nested() and not (dtype.is_integer() and "128" in str(dtype))

    def lists(self) -> tuple[NDArray[Any], Any] | None:
        """For a column of lists, the length of each and a column of all their values."""
        polars, values = sys.modules["polars"], self.values
        if values.dtype == polars.Array:
            values = values.arr.to_list()
        if values.dtype != polars.List:
            return None
        lengths = values.list.len()
        # An empty list would explode into a null.
        return np.asarray(lengths), values.filter(lengths > 0).explode()

    def to_list(self) -> list[Any]:
        return list(self.values.to_list())


class ArrowColumn:
    def __init__(self, values: Any) -> None:
        self._types = sys.modules["pyarrow"].types
        if (storage := getattr(values.type, "storage_type", None)) is not None and self._types.is_nested(storage):
            values = values.cast(storage)
        self.values = values.cast(values.type.value_type) if self._types.is_dictionary(values.type) else values

    def holds_floats(self) -> bool:
        return bool(self._types.is_floating(self.values.type))

    def missing(self) -> NDArray[np.bool_]:
        return np.asarray(self.values.is_null()) if self.values.null_count else np.zeros(len(self.values), bool)

    def to_numpy(self) -> NDArray[Any]:
        return np.asarray(self.values)

    def is_flat(self) -> bool:
        return not self._types.is_nested(self.values.type)

    def lists(self) -> tuple[NDArray[Any], Any] | None:
        """For a column of lists, the length of each and a column of all their values."""
        tests = self._types.is_list, self._types.is_large_list, self._types.is_fixed_size_list
        if not any(test(self.values.type) for test in tests):
            return None
        values = self.values.combine_chunks() if hasattr(self.values, "chunks") else self.values
        return np.asarray(values.value_lengths()), values.flatten()

    def to_list(self) -> list[Any]:
        return list(self.values.to_pylist())


Column = PandasColumn | PolarsColumn | ArrowColumn


def as_column(value: Any) -> Column | None:
    """Return None for what is not a column of one of the three libraries."""
    if _is(value, "pandas", "Series", "Index") or _is(value, "pandas.api.extensions", "ExtensionArray"):
        if _is(value, "pandas", "MultiIndex"):
            value = value.to_flat_index()
        if hasattr(value.dtype, "pyarrow_dtype"):
            return ArrowColumn(getattr(value, "array", value).__arrow_array__())
        return PandasColumn(value)
    if _is(value, "polars", "Series"):
        return PolarsColumn(value)
    if _is(value, "pyarrow", "Array", "ChunkedArray"):
        return ArrowColumn(value)
    return None


def is_tabular(value: Any) -> bool:
    """Whether it is a table or a column."""
    return columns_of(value) is not None or as_column(value) is not None
