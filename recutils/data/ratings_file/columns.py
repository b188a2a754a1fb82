"""Finding a table's header, and which column is the user, the item and the rating."""

import logging
import re
from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from recutils.data.ratings_file.table import Table, convert_to_strings
from recutils.data.ratings_file.values import parse_numbers

logger = logging.getLogger("recutils")

Choices = Mapping[str, str | int | bool | None]  # by role: a header, a position, False or None
SAMPLE_ROW_COUNT = 200

ITEM_NOUNS = "movie film product business book song track artist game anime hotel restaurant recipe"
# For each role, groups of synonyms in order of precedence. Two from one group are ambiguous.
SYNONYMS = {
    "user": [
        "user userid reviewerid customerid memberid patientid",
        "reviewer customer member patient reader username",
    ],
    "item": [
        "parentasin",  # where both occur, `asin` is only a variant of this
        "item itemid iid asin movieid filmid productid businessid bookid songid gameid animeid",
        "trackid hotelid restaurantid recipeid",
        f"{ITEM_NOUNS} isbn sku",
        "itemname movietitle booktitle productname",
    ],
    "rating": [
        "rating ratings stars star starrating overall score userrating bookrating",
        "myrating yourrating",
    ],
    "text": ["text reviewtext review reviewbody myreview", "comment comments body"],
    "timestamp": [
        "timestamp unixreviewtime unixtime",
        "time date datetime reviewtime reviewdate ratingdate ratedat createdat",
    ],
}
# These often mean something else: a row's id, a book's author, a review's title.
WEAK_SYNONYMS = {"user": "uid authorid reviewername profilename", "item": "title"}
# These never name an id column.
ATTRIBUTE_HEADERS = {"", "unnamed0", "index", "author", "genre", "genres", "year", "price"}
REQUIRED_ROLES = ("user", "item", "rating")
DEFAULT_ORDER = (*REQUIRED_ROLES, "timestamp")


def _normalize_header(header: str) -> str:
    """Drop case, punctuation, a note as in ``Rating (1-5)``, and RecBole's ``:token`` types."""
    return re.sub(r"\(.*\)|\[.*\]|:(token|float)(_seq)?\b|[^\w\0]|_", "", header.casefold())


def _match_headers(headers: Sequence[str], role: str, choice: object = None) -> list[int]:
    """Return the positions of the headers that match ``choice``, or else best match ``role``."""
    groups = [*SYNONYMS[role], WEAK_SYNONYMS.get(role, "")]
    if isinstance(choice, str):
        if exact := [k for k, header in enumerate(headers) if header.strip() == choice.strip()]:
            return exact
        groups = [_normalize_header(choice)]
    names = [_normalize_header(header) for header in headers]
    matches = ([k for k, name in enumerate(names) if name in group.split()] for group in groups)
    return next(filter(None, matches), [])


def _is_range(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2, ..., as the default header of a DataFrame is."""
    return list(cells) == [str(number) for number in range(len(cells))]


def find_rating_position(headers: Sequence[str], choices: Choices) -> int | None:
    """Return the position of the rating column, from the headers alone."""
    if type(choice := choices["rating"]) is int:
        return choice
    return next(iter(_match_headers(headers, "rating", choice)), None) if headers else 2


def find_header(rows: list[list[str]], choices: Choices, path: Path) -> tuple[int, list[str]]:
    """Return the index of the first data row in ``rows``, and the header above it, if any."""
    rating_position = find_rating_position([], choices) or 0
    candidates = []  # (index, whether it is a header), for rows that could start the table
    role_counts = (
        sum(bool(_match_headers(row, role, choices[role])) for role in REQUIRED_ROLES)
        for row in rows
    )
    for index, (count, next_count) in enumerate(pairwise(chain(role_counts, [0]))):
        if count >= 2 and count >= next_count:
            candidates = [(index, True)]
            break
        row = rows[index]
        nonblank = [k for k, cell in enumerate(row) if cell.strip()]
        if len(row) >= 3 and len(nonblank) >= 2 and next_count < 3:
            cells = [cell.strip() for cell in row[nonblank[0] :]]
            rating = "".join(cells[rating_position : rating_position + 1])
            is_numeric = re.match(r"[-+−]?[.,]?\d", rating) or cells[0].isdigit()
            if len(nonblank) >= 3 and is_numeric:  # data, unless the headers are numbers
                has_axis_name = any(_match_headers(cells[:1], role) for role in ("user", "item"))
                has_blank_corner = nonblank[0] == 1 and bool(rows[-1][0].strip())
                candidates.append((index, has_axis_name or has_blank_corner or _is_range(cells)))
                break
            candidates.append((index, bool(rating) and not is_numeric))
    start, is_header = max(candidates, key=lambda candidate: candidate[1], default=(0, True))
    if start:
        logger.warning(f"{path.name}: skipped {start} row(s) above the table.")
    if is_header and not _match_headers(rows[start], "item", choices["item"]):
        logger.warning(f"{path.name}: assumed that the row {rows[start][:10]} is a header.")
    return (start + 1, rows[start]) if is_header else (start, [])


def assign_roles(table: Table, choices: Choices) -> dict[str, int]:
    """Return and log the position of each role's column. An assumption is logged as a warning."""
    headers, width = table.headers, table.cells.shape[1]
    is_headerless = _is_range(headers)
    positions: dict[str, int] = {}
    # The caller's choices come first, so that no synonym matches one of their columns.
    for role in sorted(SYNONYMS, key=lambda role: choices[role] is None):
        choice = choices[role]
        if choice is False and role not in REQUIRED_ROLES:
            continue
        if type(choice) is int:
            matches = [choice] if 0 <= choice < width else []
        elif choice is None and is_headerless and width <= 4 and role in DEFAULT_ORDER[:width]:
            matches = [DEFAULT_ORDER.index(role)]
        else:
            matches = _match_headers(headers, role, choice)
        matches = [position for position in matches if position not in positions.values()]
        if len(matches) == 1:
            positions[role] = matches[0]
        elif matches:
            names = " or ".join(repr(headers[k]) for k in matches)
            raise _build_error(table, role, f"{names} could be the {role}")
        elif choice is not None:
            raise _build_error(table, role, f"found no {role} column {choice!r}")
        elif role in REQUIRED_ROLES:
            raise _build_error(table, role, f"found no {role} column", _describe_layout(table))

    assumed = [role for role in positions if choices[role] is None]
    if not is_headerless:
        assumed = [role for role in assumed if _check_weak_synonym(table, role, positions)]
    elif {"rating", "timestamp"} <= set(assumed):
        _check_no_index_column(table)
    labels = range(width) if is_headerless else headers
    chosen = ", ".join(f"{role}={labels[k]!r}" for role, k in positions.items())
    message = f"{table.path.name}: reading the columns {chosen}."
    if assumed:
        cause = "there are no column names" if is_headerless else "a header has other meanings"
        message += f" This is assumed, since {cause}. To confirm it, pass {'=, '.join(assumed)}=."
    logger.log(logging.WARNING if assumed else logging.INFO, message)
    return positions


def _check_weak_synonym(table: Table, role: str, positions: dict[str, int]) -> bool:
    """Return whether ``role`` has a weak synonym. Raise if an unknown column could have it too."""
    header = table.headers[positions[role]]
    if _normalize_header(header) not in WEAK_SYNONYMS.get(role, "").split():
        return False
    for k, other in enumerate(table.headers):
        if k not in positions.values() and _normalize_header(other) not in ATTRIBUTE_HEADERS:
            raise _build_error(table, role, f"{header!r} or another column could be the {role}")
    return True


def _parse_sample(table: Table) -> pd.DataFrame:
    """Return the first rows as numbers, with NaN for a blank and infinity for other text."""
    cells = table.cells.head(SAMPLE_ROW_COUNT).apply(convert_to_strings).replace("NA", "")
    return cells.apply(parse_numbers).fillna(np.inf).mask((cells == "").astype(bool))


def _check_no_index_column(table: Table) -> None:
    numbers = _parse_sample(table).abs()
    if numbers[0].is_unique and numbers[0].max() < np.inf and numbers[3].max() <= 100:
        raise ValueError(
            f"{table.path}: it has no header, and its last column looks like ratings, not times. "
            "If column 0 is a DataFrame's index, pass user=1, item=2, rating=3. "
            "Otherwise pass user=0, item=1, rating=2."
        )


def _describe_layout(table: Table) -> str:
    """Return the pandas call that converts one user's export or a matrix, if the table is one."""
    headers, call = table.headers, table.pandas_call
    users, items, ratings = (_match_headers(headers, role) for role in REQUIRED_ROLES)
    if ratings and not users:
        # Letterboxd and IMDb have these ids. Titles are not unique.
        exported = [k for k, name in enumerate(headers) if name in ("Letterboxd URI", "Const")]
        items = exported or items or _match_headers(headers, "item", "name")
        unrated = ", na_values=0" if "My Rating" in headers else ""  # Goodreads
        return "" if not items else (
            f"If it is one user's export, add the user: `read_ratings({call}.assign(user='me'), "
            f"item={headers[items[0]]!r}{unrated})`. A model also needs other users' ratings. "
        )  # fmt: skip
    numbers, id_position = _parse_sample(table), (users or items or [0])[0]
    values = numbers.drop(columns=id_position)
    if ratings or (users and items) or values.shape[1] < 2 or np.isinf(values).any(axis=None):
        return ""
    rows, columns = ("item", "user") if items else ("user", "item")
    ids, unrated = (headers[id_position] or "Unnamed: 0") if headers else 0, ""
    if (numbers[0] == (values != 99).sum(axis=1)).all():  # Jester: a count, then 99 for unrated
        call, ids, unrated = f"{call}.iloc[:, 1:].reset_index()", "index", ", na_values=99"
    elif _is_range(headers) and not np.isinf(numbers[0]).any():
        call, ids = f"{call}.reset_index()", "index"
    return (
        f"If it is a matrix with one row per {rows}, reshape it: `read_ratings({call}"
        f".melt({ids!r}, var_name={columns!r}, value_name='rating'), {rows}={ids!r}{unrated})`. "
    )


def _build_error(table: Table, role: str, cause: str, advice: str = "") -> ValueError:
    listing = f"Its columns are {table.headers[:40]}."
    if _is_range(table.headers):
        listing = f"It has {table.cells.shape[1]} columns and no header."
    return ValueError(
        f"{table.path}: {cause}. {listing} Name the column with {role}=, by header or by position "
        f"from 0. {advice or 'If the columns were misread, pass separator= or encoding=.'}".strip()
    )
