import bz2
import csv
import gzip
import json
import logging
import lzma
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recutils.data import load_dataset, read_ratings
from recutils.data.ratings_file import delimited

EXPECTED = pd.DataFrame(
    {
        "user": ["007", "7", "NA", "null", "1234567890123456789"],
        "item": [10, 20, 10, 30, 20],
        "rating": [4.5, 0.0, -10.0, 3.0, 100.0],
        "text": ['Café, "nice"; ok', "two\nlines", "很好 😀<br />", "", "!!!"],
        "timestamp": pd.date_range("2021-03-04 05:06:07", periods=5).astype("datetime64[ns]"),
    }
)
CSV = EXPECTED.to_csv(index=False, lineterminator="\n")


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="my.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_ratings(path, **options)

    return write_and_read


WRITERS = {
    "a.csv": lambda path: EXPECTED.to_csv(path),
    "a.csv.gz": lambda path: EXPECTED.to_csv(path, index=False),
    "tabs.txt": lambda path: EXPECTED.to_csv(path, sep="\t", index=False),
    "comma.csv": lambda path: EXPECTED.to_csv(path, sep=";", decimal=",", index=False),
    "a.parquet": lambda path: EXPECTED.set_index("user").to_parquet(path),
    "a.jsonl": lambda path: EXPECTED.to_json(path, orient="records", lines=True, date_format="iso"),
    "a.xlsx": lambda path: EXPECTED.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_read_ratings_is_identical_across_formats(tmp_path, name):
    WRITERS[name](tmp_path / name)
    pd.testing.assert_frame_equal(read_ratings(tmp_path / name), EXPECTED)
    pd.testing.assert_frame_equal(load_dataset(str(tmp_path / name)).ratings, EXPECTED)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CSV,
        CSV.replace("\n", "\r\n"),
        "Ratings, as exported in May, by the shop\n\n" + CSV + ",,,,\n\n",
        "Ratings,May,2024\n" + CSV,
        "sep=,\n" + CSV,
        CSV.replace("user,item,rating,text", "User ID, movieId ,STARS (1-5),reviewText"),
        CSV.replace("user,item,rating", "reviewerID,asin,overall"),
        EXPECTED.iloc[:, ::-1].assign(title="x").to_csv(index=False),
        EXPECTED.astype({"item": float}).to_csv(index=False),
    ],
    ids=["BOM", "CRLF", "title", "wide title", "sep", "headers", "Amazon", "order", "float ids"],
)
def test_read_ratings_accepts_csv_variants(read_content, content):
    pd.testing.assert_frame_equal(read_content(content), EXPECTED)


def test_read_ratings_is_locale_independent(tmp_path):
    (path := tmp_path / "my.csv").write_bytes(CSV.encode())
    code = "import sys, recutils; print(ascii(list(recutils.read_ratings(sys.argv[1]).text)))"
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    stdout = subprocess.check_output([sys.executable, "-c", code, path], env=environment, text=True)
    assert stdout.strip() == ascii(list(EXPECTED["text"]))


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3), ("utf-16", 1), ("utf-16-le", 3)])
def test_non_utf8_file_requires_encoding(read_content, encoding, line):
    content = "user,item,rating\na,b,1\nRené,b,2\n".encode(encoding)
    with pytest.raises(ValueError, match=rf"my\.csv, line {line}: .*encoding="):
        read_content(content)
    assert read_content(content, encoding=encoding)["user"].tolist() == ["a", "René"]


@pytest.mark.parametrize("separator", [",", "\t", "::", ";", "|", " ", ", "])
@pytest.mark.parametrize("width", [3, 4])
def test_headerless_file_keeps_first_row(read_content, separator, width):
    rows = [["196", "242", "3.5", "86400"], ["22", "377", "1", "60"]]
    ratings = read_content("\n".join(separator.join(row[:width]) for row in rows))
    assert ratings.iloc[0].tolist() == [196, 242, 3.5, pd.Timestamp("1970-01-02")][:width]
    assert len(ratings) == 2


def test_column_arguments_select_or_exclude_columns(read_content):
    content = "who,what,rating,stars,date\na,b,1,2,soon\n"
    ratings = read_content(content, user="who", item=1, rating="Stars", timestamp=False)
    assert ratings.to_numpy().tolist() == [["a", "b", 2.0]]
    ratings = read_content("x,fine,b,a,4\n", user=3, item=2, rating=4, text=1)
    assert ratings.to_numpy().tolist() == [["a", "b", 4.0, "fine"]]


def test_long_ids_stay_distinct_as_json_numbers(read_content):
    ids = ["1234567890123456789", "1234567890123456788"]
    lines = [f'{{"user": {user}, "item": 1, "rating": 2}}' for user in ids]
    assert read_content("\n".join(lines), "my.jsonl")["user"].tolist() == ids


@pytest.mark.parametrize(
    "cell",
    [
        *("1614834367", "1614834367000", "1.614834367e15", "20210304050607"),
        *("2021-03-04T05:06:07Z", "2021-03-04 07:06:07+02:00", "4 Mar 2021 05:06:07"),
    ],
)
def test_timestamp_formats_parse_to_same_time(read_content, cell):
    times = read_content(f"user,item,rating,time\na,b,1,{cell}\na,c,1,\n")["timestamp"]
    assert times[0] == pd.Timestamp("2021-03-04 05:06:07") and pd.isna(times[1])


@pytest.mark.parametrize(
    ("other", "options", "month"),
    [("25/12/2021", {}, 4), ("12/25/2021", {}, 3), ("01/02/2021", {"time_format": "%d/%m/%Y"}, 4)],
)
def test_day_month_order_is_inferred_from_entire_column(read_content, other, options, month):
    ratings = read_content(f"user,item,rating,date\na,b,1,03/04/2021\na,c,1,{other}\n", **options)
    assert ratings["timestamp"][0].month == month


def test_load_report_counts_dropped_rows(tmp_path, caplog):
    (path := tmp_path / "my.csv").write_text("a,x,1,20\na,x,2,10\nb,x,,5\nb,y,0,5\n")
    data = load_dataset(path)
    assert data.ratings["rating"].tolist() == [1, 0]
    assert (data.report.rows_read, data.report.blank_ratings, data.report.repeated_pairs) == (
        4,
        1,
        1,
    )
    assert "blank rating" in caplog.text and "repeat a user and item" in caplog.text
    assert len(read_ratings(path, keep_duplicates=True)) == 3


FIRST_LINES = 'user,item,rating,text,time\n\na,b,1,"two\nlines",\n'
INVALID_FILES = {
    "word": (FIRST_LINES + "a,c,five", "line 5, column 'rating': 'five' is not a finite number"),
    "infinite": (FIRST_LINES + "a,c,1e999", "line 5, column 'rating'"),
    "NaN": (FIRST_LINES + "a,c,NaN", "line 5, column 'rating'"),
    "first row": ("1,2,bad\n1,3,4", "line 1, column 2"),
    "thousands": (FIRST_LINES + 'a,c,"1,234"', "fraction or thousands"),
    "time as rating": ("1,2,881250949,4", "rating="),
    "blank id": (FIRST_LINES + ",c,1", "line 5, column 'user'.*blank id"),
    "rounded id": (FIRST_LINES + "1.23457E+18,c,1", "line 5.*rounded"),
    "day or month": (FIRST_LINES + "a,c,1,,03/04/2021", "line 5.*ambiguous.*time_format="),
    "both orders": (FIRST_LINES + "a,c,1,,13/04/2021\na,d,1,,04/13/2021", "ambiguous"),
    "no date": (FIRST_LINES + "a,c,1,,10:30", "line 5.*not a time"),
    "day number": (FIRST_LINES + "a,c,1,,45306", "spreadsheet's day number"),
    "wide": (FIRST_LINES + "a,c,1,good, cheap,2020-01-01", "line 5: more cells"),
    "open quote": (FIRST_LINES + 'a,c,1,"good\na,d,2,bad\n', "line 5.*quote"),
    "totals": (FIRST_LINES + "Total,2,7", "line 5: a row of totals"),
    "long review": (FIRST_LINES + "a,c,1," + "x" * 200_000, "line 5.*131,072"),
    "long line": (FIRST_LINES + "x," * 2_200_000, "line 5: longer than the limit"),
    "two ratings": ("user,item,score,stars\na,b,1,2", "'score' or 'stars'.*columns are.*rating="),
    "unknown": ("a,b,c\n1,2,3", r"no user column.*\['a', 'b', 'c'\].*user="),
    "five columns": ("1,2,3,4,5", "5 columns and no header"),
    "no rating": ("user,item\n1,2", "no rating column"),
    "header only": ("user,item,rating\n", "contains no ratings"),
    "all blank": ("user,item,rating,date\na,b,,\n", "contains no ratings"),
    "after a title": ("Export\n\n" + FIRST_LINES + ",,,,\n \na,c,x,,", "line 9, column 'rating'"),
    "after full rows": (
        FIRST_LINES + ',,,,\n\na,c,1,"x\r\ny",\na,d,x,,\n',
        "line 9, column 'rating'",
    ),
    "only numbers": ("1,2,3\n,,\n\n1,3,\n,4,5\n", "line 5, column 0.*blank id"),
    "NaN among numbers": ("1,2,3\n1,3,nan\n", "line 2, column 2: 'nan'"),
    "stray quote": (FIRST_LINES + 'a,c,1,"Wow" is all,\n', "line 5.*quoting="),
    "index column": ("0,303,103,4\n1,303,104,1\n", "user=1, item=2, rating=3"),
    "shuffled index": ("17,ann,x,4.5\n3,bo,x,1\n", "user=1, item=2, rating=3"),
    "review title": ("user,gadget,title,rating\na,b,Wow,5", "'title' or another.*item="),
    "book author": ("book_id,author,rating\n1,Ann,5", "no user column"),
    "row id": ("uid,buyer,item,rating\n1,a,b,5", "'uid' or another.*user="),
    "empty": ("", "contains no ratings"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_error_includes_filename_location_and_cause(read_content, case):
    content, message = INVALID_FILES[case]
    with pytest.raises(ValueError, match=rf"my\.csv.*{message}"):
        read_content(content)


@pytest.mark.parametrize(
    "name",
    ["a.csv.gz", "a.csv.xz", "a.csv.bz2", "a.parquet", "a.xlsx", "a.jsonl", "a.zip", "a.tar"],
)
def test_corrupt_file_error_includes_filename(read_content, name):
    with pytest.raises(ValueError, match=name):
        read_content(gzip.compress(CSV.encode())[:-30], name)


def test_workbook_with_two_tables_requires_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "my.xlsx") as writer:
        EXPECTED.to_excel(writer, sheet_name="May")
        EXPECTED[:2].to_excel(writer, sheet_name="June")
    with pytest.raises(ValueError, match=r"\['May', 'June'\].*sheet="):
        read_ratings(path)
    assert len(read_ratings(path, sheet="June")) == 2


def test_rounded_workbook_id_is_rejected(tmp_path):
    EXPECTED.assign(user=1234567890123456789).to_excel(path := tmp_path / "my.xlsx", startrow=2)
    with pytest.raises(ValueError, match=r"row 4, column 'user'.*rounded"):
        read_ratings(path)


def test_load_dataset_forwards_reader_options_and_returns_report(tmp_path):
    path = tmp_path / "odd.csv"
    path.write_text("who,what,howgood\na,x,5\na,x,4\nb,x,\n")
    data = load_dataset(path, user="who", item="what", rating="howgood")
    assert data.ratings.to_numpy().tolist() == [["a", "x", 4]]
    assert (data.report.repeated_pairs, data.report.blank_ratings) == (1, 1)
    with pytest.raises(TypeError, match="no option usr"):
        load_dataset(path, usr="who")


def get_warnings(caplog):
    return " ".join(record.message for record in caplog.records if record.levelno > logging.INFO)


def get_triples(ratings):
    return ratings[["user", "item", "rating"]].to_numpy().tolist()


# Formats and sources

JSON_LINES = EXPECTED.to_json(orient="records", lines=True, date_format="iso")
COMPRESSORS = {
    ".GZ": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    ".lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("name", ["A.CSV", "a.jsonl"])
def test_read_ratings_decompresses_files(read_content, name, suffix):
    content = COMPRESSORS[suffix]((CSV if name == "A.CSV" else JSON_LINES).encode())
    pd.testing.assert_frame_equal(read_content(content, name + suffix), EXPECTED)


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.parquet", "a.xlsx"])
def test_load_dataset_reads_archive_of_one_table(tmp_path, name, archive_format):
    (directory := tmp_path / "export").mkdir()
    WRITERS[name](directory / name)
    for ignored in ("README.txt", f"._{name}"):
        (directory / ignored).write_text("not a table")
    path = shutil.make_archive(directory, archive_format, directory)
    pd.testing.assert_frame_equal(load_dataset(path).ratings, EXPECTED)


def test_load_dataset_rejects_archive_of_two_tables(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "my.zip", "w") as archive:
        archive.writestr("ratings.csv", CSV)
        archive.writestr("movies.csv", CSV)
    with pytest.raises(ValueError, match=r"my\.zip.*'ratings.csv', 'movies.csv'.*Extract"):
        load_dataset(path)


@pytest.mark.parametrize("partition_columns", [["user"], ["item", "rating"]])
def test_load_dataset_reads_partitioned_parquet_directory(tmp_path, partition_columns):
    EXPECTED.to_parquet(tmp_path, partition_cols=partition_columns, index=False)
    (tmp_path / "_SUCCESS").touch()
    ratings = load_dataset(tmp_path).ratings.sort_values("timestamp", ignore_index=True)
    pd.testing.assert_frame_equal(ratings, EXPECTED)


def test_load_dataset_merges_ids_across_files(tmp_path, caplog):
    paths = [tmp_path / name for name in ("a.csv", "empty.csv", "b.parquet")]
    paths[0].write_text("user,item,rating,text\n196,1,2,old\n7,1,3,kept\n")
    paths[1].write_text("user,item,rating\n")
    pd.DataFrame({"user": ["196", "007"], "item": 1.0, "stars": [5, 4]}).to_parquet(paths[2])
    data = load_dataset(paths)
    assert data.ratings.to_numpy().tolist() == [
        ["7", 1, 3, "kept"],
        ["196", 1, 5, ""],
        ["007", 1, 4, ""],
    ]
    assert (data.report.rows_read, data.report.repeated_pairs) == (4, 1)
    assert "1 of 2 files have no text" in get_warnings(caplog)


@pytest.mark.parametrize("name", ["missing.csv", "."])
def test_read_ratings_rejects_missing_file_or_empty_directory(tmp_path, name):
    with pytest.raises(FileNotFoundError, match="neither a file nor a directory of Parquet"):
        read_ratings(tmp_path / name)


@pytest.mark.parametrize(
    "frame",
    [
        EXPECTED,
        EXPECTED.set_index(["user", "item"]),
        EXPECTED.set_axis([9, 9, 3, 2, 1]),
        EXPECTED.astype(object),
        EXPECTED.astype("category"),
        EXPECTED.convert_dtypes(dtype_backend="pyarrow"),
        EXPECTED.assign(
            timestamp=EXPECTED["timestamp"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
        ),
    ],
    ids=["plain", "MultiIndex", "repeated index", "object", "category", "Arrow", "time zone"],
)
def test_read_ratings_copies_dataframe_input(frame):
    original = frame.copy()
    ratings = read_ratings(frame)
    pd.testing.assert_frame_equal(ratings, EXPECTED)
    ratings.iloc[0] = ratings.iloc[1]
    pd.testing.assert_frame_equal(frame, original)


def test_read_ratings_merges_ids_of_different_types():
    frame = pd.DataFrame({"user": [196, "196", 196.0, "007", 7], "item": 1, "rating": range(5)})
    assert get_triples(read_ratings(frame)) == [["196", 1, 2], ["007", 1, 3], ["7", 1, 4]]
    assert read_ratings(frame[:3].assign(item=[1.0, 2.5, 3.0]))["item"].tolist() == [
        "1",
        "2.5",
        "3",
    ]
    with pytest.raises(ValueError, match=r"DataFrame, row 2, column 'user'.*blank id"):
        read_ratings(frame.assign(user=[1, None, 2, 3, 4]))


@pytest.mark.parametrize("first_user", ['"a"', "1"])
@pytest.mark.parametrize("blank", ["NaN", "null", '" "'])
def test_blank_id_in_json_lines_is_rejected(read_content, first_user, blank):
    lines = [f'{{"user": {user}, "item": 1, "rating": 2}}' for user in (first_user, blank)]
    with pytest.raises(ValueError, match=r"my\.jsonl, line 3, column 'user'.*blank id"):
        read_content("\n\n".join(lines), "my.jsonl")


def test_read_ratings_accepts_mixed_type_json_lines(read_content):
    records = [
        {"user": 196, "item": "2020-01-01", "rating": 1, "tags": ["x"]},
        {"user": "196", "item": "2020-01-02", "rating": "2", "tags": "x", "text": "cut \ud83d"},
        {"user": 196.0, "item": "2020-01-03", "rating": 3.5},
    ]
    ratings = read_content("\n".join(map(json.dumps, records)), "my.jsonl")
    assert ratings.to_dict("list") == {
        "user": [196] * 3,
        "item": ["2020-01-01", "2020-01-02", "2020-01-03"],
        "rating": [1, 2, 3.5],
        "text": ["", "cut ?", ""],
    }


def test_json_ids_too_long_for_int64_stay_distinct(read_content):
    ids = ["9999999999999999998", "9999999999999999999"]
    lines = [f'{{"user": {user}, "item": 1, "rating": 2}}' for user in ids]
    assert read_content("\n".join(lines), "my.jsonl")["user"].tolist() == ids


def test_nested_json_ids_stay_distinct(read_content):
    records = [{"user": {"$oid": user}, "item": 1, "rating": 2} for user in "ab"]
    assert read_content("\n".join(map(json.dumps, records)), "my.jsonl")["user"].nunique() == 2


def test_whitespace_around_id_is_stripped(read_content):
    assert read_content("7,1,3\n\ufeff7,2,4\n7\xa0,3,5\n")["user"].tolist() == [7, 7, 7]


@pytest.mark.parametrize("other_id", ["0x07", "+7", "07", "-07", "٧", "7.0", "9" * 16, "9" * 20])
def test_only_plain_integers_become_integers(read_content, other_id):
    assert read_content(f"7,1,3\n{other_id},1,4\n")["user"].tolist() == ["7", other_id]


@pytest.mark.parametrize("shift", range(4))
def test_leading_zero_is_kept_at_a_block_boundary(read_content, shift):
    padding = "1,1,1\n" * (2**17 // 6 - 2) + f"1,{'1' * (6 + shift)},1\n"
    assert read_content(padding + "07,1,2\n")["user"].tolist()[-1] == "07"


# Quoting

UNQUOTED_TEXTS = {
    "pair around rows": ['"Best strap', "Broke", "Short", 'Mine is 12"', "Fine"],
    "quoted word": ['"Wow" is all', "Broke"],
    "never closed": ["Fine", '"Best strap', "Broke"],
    "inches": ['"Great"', 'Mine is 12"'],
}


def build_unquoted_tsv(texts, header="user\titem\trating\ttext\tdate\n"):
    return header + "".join(f"{k}\tB\t5\t{text}\t2015-08-31\n" for k, text in enumerate(texts))


@pytest.mark.parametrize("case", UNQUOTED_TEXTS)
def test_tsv_with_bare_quotes_keeps_every_row(read_content, case, caplog):
    texts = UNQUOTED_TEXTS[case]
    assert read_content(build_unquoted_tsv(texts))["text"].tolist() == texts
    assert "quoting=" in get_warnings(caplog)
    headerless = build_unquoted_tsv(texts, header="")
    assert read_content(headerless, user=0, item=1, rating=2, text=3)["text"].tolist() == texts


@pytest.mark.parametrize(
    ("quoting", "row_count"), [(True, 1), (csv.QUOTE_MINIMAL, 1), (False, 2), (csv.QUOTE_NONE, 2)]
)
def test_ambiguous_tsv_requires_quoting(read_content, quoting, row_count):
    content = build_unquoted_tsv(['"Best strap', 'Mine is 12"'])
    with pytest.raises(ValueError, match=r"my\.csv.*quoting=False.*quoting=True"):
        read_content(content)
    assert len(read_content(content, quoting=quoting)) == row_count


def test_quotes_do_not_merge_rows_of_a_ragged_tsv(read_content):
    content = build_unquoted_tsv(UNQUOTED_TEXTS["pair around rows"]) + "9\tB\t1\n"
    with pytest.raises(ValueError, match="quoting="):
        read_content(content)
    assert len(read_content(content, quoting=False)) == 6


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["007", "7", "NA", "é"]),
            st.integers(-20, 20).map(lambda halves: halves / 2),
            st.text('ab ,;:|\t\n"é', max_size=20).map(str.strip),
        ),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_read_ratings_round_trips_csv_writer_output(
    tmp_path_factory, rows, separator, quoting, newline
):
    rows = [[user, item, rating, text] for item, (user, rating, text) in enumerate(rows)]
    rows.append(["ann", 99, 1, ""])
    with (path := tmp_path_factory.getbasetemp() / "a.csv").open(
        "w", -1, "utf-8", newline=""
    ) as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=newline)
        writer.writerows([["user", "item", "rating", "text"], *rows])
    assert read_ratings(path).to_numpy().tolist() == rows


def test_large_regular_file_is_parsed_by_arrow(read_content, monkeypatch):
    monkeypatch.delattr(delimited, "_parse_irregular_rows")
    text = 'Long, "quoted"\nreview ' * 300 + "."
    frame = pd.DataFrame({"user": range(1_500), "item": 1, "rating": 2.5, "text": text})
    pd.testing.assert_frame_equal(read_content("Títle\n" + frame.to_csv(index=False)), frame)


def test_short_rows_are_padded_and_reported(read_content, caplog):
    assert read_content("user,item,rating,text\na,b,1,x\na,c,2\n")["text"].tolist() == ["x", ""]
    assert "1 row(s), from line 3, have fewer than 4 cells" in get_warnings(caplog)


# Columns


@pytest.mark.parametrize(
    ("header", "expected", "is_assumed"),
    [
        ("username,title,author,rating", ["a", "b", 4], True),
        ("user,hotel,title,rating", ["a", "b", 4], False),
        ("author,user,book,rating", ["b", "c", 4], False),
        ("uid,user_name,product,stars", ["b", "c", 4], False),
        ("author_id,product_id,review,rating", ["a", "b", 4], True),
        ("user_id:token,item_id:token,tags:token_seq,rating:float", ["a", "b", 4], False),
    ],
)
def test_chosen_columns_are_logged(read_content, caplog, tmp_path, header, expected, is_assumed):
    caplog.set_level(logging.INFO, "recutils")
    assert get_triples(read_content(f"{header}\na,b,c,4\n")) == [expected]
    assert f"user={header.split(',')['abc'.index(expected[0])]!r}" in caplog.text
    assert ("assumed" in get_warnings(caplog)) == is_assumed
    assert str(tmp_path) not in caplog.text


@pytest.mark.parametrize("header", ["", "0,1,2\n"])
def test_assumed_column_order_logs_warning(read_content, caplog, header):
    assert get_triples(read_content(header + "303,103,4\n304,103,5\n")) == [
        [303, 103, 4],
        [304, 103, 5],
    ]
    assert "user=0, item=1, rating=2" in get_warnings(caplog)


def test_positions_resolve_an_index_column(read_content, caplog):
    assert get_triples(read_content("0,303,103,4\n", user=1, item=2, rating=3)) == [[303, 103, 4]]
    assert not get_warnings(caplog)


# Ratings and times


@pytest.mark.parametrize("na_values", [[-1, 0, "N/A"], ("-1", "0", "N/A")])
def test_na_values_apply_to_ratings_only(tmp_path, na_values):
    (path := tmp_path / "my.csv").write_text("user,item,rating\n0,1,-1.0\n0,2,0\n0,3,N/A\n0,-1,9\n")
    data = load_dataset(path, na_values=na_values)
    assert (get_triples(data.ratings), data.report.blank_ratings) == ([[0, -1, 9]], 3)


def test_minus_one_is_kept_with_a_warning(read_content, caplog):
    content = "user,item,rating\n1,20,-1\n1,30,9\n"
    assert len(read_content(content, na_values=-1)) == 1 and "na_values" not in caplog.text
    assert len(read_content(content)) == 2 and "na_values=-1" in get_warnings(caplog)


def build_dated_csv(dates):
    return "user,item,rating,date\n" + "".join(f'a,{k},1,"{d}"\n' for k, d in enumerate(dates))


@pytest.mark.parametrize(
    ("cell", "time_format", "expected"),
    [
        ("2021", "%Y", "2021-01-01"),
        ("2021.0", "%Y", "2021-01-01"),
        ("202103", "%Y%m", "2021-03-01"),
        ("2021.03", "%Y.%m", "2021-03-01"),
        ("2021073", "%Y%j", "2021-03-14"),
        ("210314", "%y%m%d", "2021-03-14"),
        ("14032021", "%d%m%Y", "2021-03-14"),
        ("2021031405", "%Y%m%d%H", "2021-03-14 05:00"),
        ("210314050607", "%y%m%d%H%M%S", "2021-03-14 05:06:07"),
        ("21-03-14", "%y-%m-%d", "2021-03-14"),
        ("14/03/21 05:06", "%d/%m/%y %H:%M", "2021-03-14 05:06"),
        ("05:06 03/04/2021", "%H:%M %d/%m/%Y", "2021-04-03 05:06"),
        ("2021-14-03", "%Y-%d-%m", "2021-03-14"),
        ("45306", "%s", "1970-01-01 12:35:06"),
    ],
)
def test_ambiguous_dates_require_time_format(read_content, cell, time_format, expected):
    content = build_dated_csv([cell])
    with pytest.raises(ValueError, match=r"line 2, column 'date'.*time_format="):
        read_content(content)
    assert read_content(content, time_format=time_format)["timestamp"][0] == pd.Timestamp(expected)


@pytest.mark.parametrize(
    "cell",
    [
        *("20210314", "202103140000", "2021/03/14", "14.03.2021", "3/14/21", "03 14, 2021"),
        *("14-Mar-21", "March 14, 2021", "3/14/2021 12:00 AM", "Sun, 14 Mar 2021 01:00:00 +0100"),
    ],
)
def test_date_formats_parse_to_same_date(read_content, cell):
    times = read_content(build_dated_csv([cell, cell]))["timestamp"]
    assert times.tolist() == [pd.Timestamp("2021-03-14")] * 2


# The pandas calls that errors recommend

MATRIX = [[1, 10, 4], [1, 30, 2], [2, 20, 5]]
CONVERTIBLE_FILES = {
    "fractions.csv": ("user,item,rating\n007,1,3/5\n7,1,4.5 / 5", [["007", 1, 3], ["7", 1, 4.5]]),
    "fractions.tsv": ("Title\n1\t2\t3/5\n", [[1, 2, 3]]),
    "fractions.jsonl": ('{"user": "007", "item": 1, "stars": "3/5"}', [["007", 1, 3]]),
    "array.json": ('[{"user": "007", "item": 1, "rating": 3}]', [["007", 1, 3]]),
    "jester.csv": ("2,-7.5,99,99,4\n1,99,2.5,99,99", [[0, 1, -7.5], [0, 4, 4], [1, 2, 2.5]]),
    "bare matrix.csv": ("5,,,,1\n,2,,,\n", [[0, 0, 5], [0, 4, 1], [1, 1, 2]]),
    "pivot.csv": ("userId,10,20,30\n1,4,,2\n2,,5,\n", MATRIX),
    "unnamed pivot.csv": (";10;20;30\n1;4;;2\n2;;5;\n", MATRIX),
    "named.csv": ("Name,Up,Jaws\nann,4,\nbo,,2\n", [["ann", "Up", 4], ["bo", "Jaws", 2]]),
    "transposed.csv": ("movie,ann,bo\nUp,4,\nJaws,,2\n", [["ann", "Up", 4], ["bo", "Jaws", 2]]),
    "letterboxd.csv": (
        "Date,Name,Year,Letterboxd URI,Rating\n2020-08-28,Dune,1984,a,2\n2020-08-28,Dune,2021,b,4",
        [["me", "a", 2], ["me", "b", 4]],
    ),
    "goodreads.csv": (
        "Book Id,Title,Author,My Rating,Average Rating\n11,First,Ann,4,3.82\n12,Next,Bo,0,3.5",
        [["me", 11, 4]],
    ),
    "imdb.csv": ("Const,Your Rating,Title,IMDb Rating\ntt01,8,Up,8.3", [["me", "tt01", 8]]),
    "own.csv": ("movie,stars\nUp,4\n", [["me", "Up", 4]]),
}


def run_recommended_call(source):
    with pytest.raises(ValueError, match="`read_ratings") as exception_info:
        read_ratings(source)
    call = re.search("`(.*)`", str(exception_info.value))[1]
    return eval(call, {"pd": pd, "read_ratings": read_ratings, "path": source, "frame": source})


@pytest.mark.parametrize("name", CONVERTIBLE_FILES)
def test_recommended_call_converts_the_file(tmp_path, name):
    content, expected = CONVERTIBLE_FILES[name]
    (path := tmp_path / name).write_text(content)
    assert sorted(get_triples(run_recommended_call(path))) == expected


def test_recommended_call_converts_other_sources(tmp_path):
    matrix = pd.DataFrame(MATRIX, columns=["user", "item", "rating"])
    matrix = matrix.pivot(index="user", columns="item", values="rating").rename(columns=str)
    matrix.to_excel(tmp_path / "a.xlsx", startrow=2)
    matrix.to_parquet(tmp_path / "a.parquet")
    matrix.to_csv(tmp_path / "a.csv.gz")
    for source in (matrix, matrix.reset_index(), *tmp_path.iterdir()):
        assert sorted(get_triples(run_recommended_call(source))) == MATRIX
