"""Validation of side data: a DataFrame that is indexed by user id or by item id."""

import re
from typing import Any

import numpy as np
import pandas as pd

from recutils.core.ids import UNKNOWN, IdIndex
from recutils.core.interactions import Side

ID_COLUMNS = {
    "user": r"user|(user|reviewer|customer)?[ _]?id",
    "item": r"item|asin|(item|movie|film|product|business|book)?[ _]?id",
}


def add_side_data_ids(
    known: IdIndex, frame: Any, side: Side, require_match: bool = True
) -> IdIndex:
    """Return the ``known`` ids and then the new ones in ``frame``, after validating ``frame``.

    ``frame`` may lack known ids and may add new ones.
    With ``require_match``, at least one of its ids must be known.
    """
    name = f"{side}s"
    index = validate_side_table(frame, side)
    is_new, is_missing = (
        known.get_indices(index.ids) == UNKNOWN,
        index.get_indices(known.ids) == UNKNOWN,
    )
    new, missing = index.ids[is_new], known.ids[is_missing]
    unmatched = (
        f"Rated {name} without a row: {_list_examples(missing)}. "
        f"Rows without a rating: {_list_examples(new)}."
    )
    if _has_default_index(frame) and not _could_be_ids(len(frame), known):
        raise ValueError(
            f"{name} has a default index, and must be indexed by id: {name}.set_index(column), or "
            f"{name}.rename_axis({side!r}) if its row numbers are the ids. {unmatched}"
        )
    if len(new) and len(missing):
        new_forms, missing_forms = _strip_formatting(new), _strip_formatting(missing)
        if (is_similar := new_forms.isin(missing_forms)).any():
            raise ValueError(
                f"{name} has the ids {_list_examples(new[is_similar])}, where the ratings have "
                f"{_list_examples(missing[missing_forms.isin(new_forms)])}. Ids match by how "
                "they are written, so read both id columns in the same way, such as with dtype=str."
            )
    if require_match and is_missing.all():
        raise ValueError(
            f"{name} must be indexed by the rated ids: {name}.set_index({side!r}). {unmatched}"
        )
    return known.with_ids(frame.index)


def validate_side_table(frame: Any, side: Side) -> IdIndex:
    """Run the checks that need no ratings, and return the id index of ``frame``."""
    name = f"{side}s"
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"{name} must be a DataFrame indexed by id, not {type(frame).__name__}.")
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"{name} has two columns named {repeated!r}. Rename or drop one.")
    if frame.index.nlevels > 1 or frame.index.hasnans:
        raise ValueError(f"{name} must be indexed by one column of ids, without blanks.")
    for column in frame.columns:
        # An unnamed integer index beside an id column holds row numbers, sorted or filtered.
        is_unnamed = frame.index.name is None and frame.index.dtype.kind == "i"
        is_id = column == side or (is_unnamed and re.fullmatch(ID_COLUMNS[side], str(column), re.I))
        if is_id and not frame.index.astype(str).equals(pd.Index(frame[column]).astype(str)):
            raise ValueError(
                f"{name} must be indexed by id: {name}.set_index({column!r}). Its index holds "
                f"{_list_examples(frame.index)}, and that column {_list_examples(frame[column])}."
            )
    index, indices = IdIndex.from_ids(frame.index)
    if len(index) < len(frame):
        repeated = frame.index[pd.Index(indices).duplicated()][0]
        raise ValueError(f"{name} has two rows for the id {repeated}. Keep one.")
    return index


def split_labels(cell: Any) -> list[str]:
    """Return the labels in a cell: text such as ``"Action|Comedy"``, a list, or a blank."""
    parts = cell.split("|") if isinstance(cell, str) else cell
    parts = parts if pd.api.types.is_list_like(parts) else [parts]
    return [label for part in parts if pd.notna(part) and (label := str(part).strip())]


def _has_default_index(frame: pd.DataFrame) -> bool:
    index = frame.index
    if index.name is not None or index.dtype.kind != "i" or index.empty:
        return False
    return np.array_equal(np.sort(index), np.arange(len(index)))


def _could_be_ids(row_count: int, known: IdIndex) -> bool:
    """Whether row numbers fit ids that count from 0: they hold all known ids, or all lower ones."""
    numbers = pd.to_numeric(known.ids.astype(str), errors="coerce").to_numpy(float)
    lowest, highest = numbers.min(), numbers.max()  # NaN if any id is not a number
    counts_from_one = lowest == 1
    return not counts_from_one and ((lowest >= 0 and highest < row_count) or lowest == row_count)


def _strip_formatting(ids: pd.Index) -> pd.Index:
    """Drop what exports change in an id: case, outer spaces, leading zeros and a trailing .0."""
    text = pd.Index([str(label).strip().casefold() for label in ids.tolist()], dtype=object)
    return text.str.replace(r"^0+(?=.)|\.0+$", "", regex=True)


def _list_examples(ids: pd.Index | pd.Series) -> str:
    shown = ", ".join(map(repr, ids.take(range(min(3, len(ids)))).tolist())) or "none"
    return shown + (f" and {len(ids) - 3:,} more" if len(ids) > 3 else "")
