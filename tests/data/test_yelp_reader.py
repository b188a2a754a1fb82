import gzip
import zipfile

import pandas as pd
import pytest

from recutils.data import (
    DataUnavailableError,
    fetch,
    jsonlines,
    load_dataset,
    read_yelp,
    simulate_reviews,
    yelp,
)
from tests.yelp_archive import (
    build_business_record,
    build_yelp_files,
    encode_json_lines,
    write_tar,
    write_yelp_download,
    write_zip,
)

CLINICS = simulate_reviews(30, 12, 150)
BUSINESS_FILE, REVIEW_FILE = (
    f"yelp_academic_dataset_{kind}.json" for kind in ("business", "review")
)


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("RECUTILS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("RECUTILS_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(jsonlines, "MAX_LINE_BYTES", 2_000)  # so that a file has many blocks
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def write_files(directory, files):
    directory.mkdir(exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content)
    return directory


def write_flat_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


LAYOUTS = {
    "zip": lambda root, files: write_zip(
        root / "Yelp-JSON.zip", write_tar(root.parent / "t", files)
    ),
    "tar": lambda root, files: write_tar(root / "yelp_dataset.tar", files),
    "reviews first": lambda root, files: write_tar(
        root / "yelp.tgz", dict(reversed(files.items()))
    ),
    "zip of files": lambda root, files: write_flat_zip(root / "yelp.zip", files),
    "extracted files": write_files,
    "subdirectory": lambda root, files: write_files(root / "yelp", files),
    "short names": lambda root, files: write_files(
        root / "yelp", {name.rpartition("_")[2]: content for name, content in files.items()}
    ),
    "gzipped": lambda root, files: write_files(
        root / "yelp", {f"{name}.gz": gzip.compress(content) for name, content in files.items()}
    ),
    "unzipped": lambda root, files: (
        write_tar(write_files(root / "Yelp JSON", {}) / "yelp_dataset.tar", files).parent
    ),
}


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_yelp_selects_medical_reviews_in_every_layout(data_directory, layout, is_legacy):
    path = LAYOUTS[layout](data_directory, build_yelp_files(CLINICS, is_legacy))
    expected = CLINICS.ratings.copy()
    if is_legacy:
        expected["timestamp"] = expected["timestamp"].dt.floor("D")
    for data in (read_yelp(path), load_dataset("yelp-medical")):
        pd.testing.assert_frame_equal(data.ratings, expected)
        assert data.items.loc["C0001"].tolist() == ["Clinic 1", "Doctors|Health & Medical"]


def test_read_yelp_filters_by_exact_category(data_directory):
    path = write_yelp_download(data_directory, CLINICS)
    assert read_yelp(path, "Health Markets").ratings["item"].tolist() == ["market"]
    assert len(read_yelp(path, None).ratings) == len(load_dataset(path).ratings) == 153
    with pytest.raises(ValueError, match="Did you mean 'Health & Medical'"):
        read_yelp(path, "health and medical")
    with pytest.raises(ValueError, match="No business"):
        read_yelp(path, "Health")


@pytest.mark.parametrize("is_legacy", [False, True])
def test_read_yelp_matches_category_with_comma(data_directory, is_legacy):
    shop = build_business_record("market", "Shop", ["Food", "Beer, Wine & Spirits"], is_legacy)
    write_files(
        data_directory, build_yelp_files(CLINICS) | {BUSINESS_FILE: encode_json_lines([shop])}
    )
    assert len(read_yelp(data_directory, "Beer, Wine & Spirits").ratings) == 1


def test_read_yelp_uses_cache_until_files_change(data_directory, monkeypatch):
    first = read_yelp(write_yelp_download(data_directory, CLINICS))
    with monkeypatch.context() as patch:
        patch.delattr(yelp, "_open_records")
        cached = read_yelp(data_directory)
    pd.testing.assert_frame_equal(cached.ratings, first.ratings)
    pd.testing.assert_frame_equal(cached.items, first.items)
    for file in data_directory.parent.rglob("*.parquet"):
        file.write_bytes(b"corrupt")
    assert len(read_yelp(data_directory).ratings) == 150
    assert (
        len(read_yelp(write_yelp_download(data_directory, simulate_reviews(30, 12, 90))).ratings)
        == 90
    )


@pytest.mark.parametrize("layout", ["zip", "tar"])
def test_read_yelp_rejects_truncated_archive(data_directory, layout):
    path = LAYOUTS[layout](data_directory, build_yelp_files(CLINICS))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match="corrupt or truncated"):
        read_yelp(path)


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        (REVIEW_FILE, b'{"user_id": "cut', "line 154: JSON parse error"),
        (REVIEW_FILE, b'{"user_id": "u", "stars": 3}', "line 154: missing field 'business_id'"),
        (REVIEW_FILE, b"x" * 5_000, "line 154: longer than the limit"),
        (BUSINESS_FILE, b"[]", "line 16: not a business"),
    ],
    ids=["truncated", "no id", "long", "business"],
)
def test_read_yelp_reports_invalid_line_number(data_directory, name, line, message):
    files = build_yelp_files(CLINICS)
    with pytest.raises(ValueError, match=message):
        read_yelp(write_files(data_directory, files | {name: files[name] + line}))


def test_missing_yelp_data_error_includes_download_url(data_directory):
    with pytest.raises(DataUnavailableError, match=r"business\.yelp\.com.*Yelp-JSON\.zip"):
        fetch("yelp-medical")
    with pytest.raises(ValueError, match="has no yelp_academic_dataset_business"):
        read_yelp(write_tar(data_directory / "yelp.tar", {"../x": b"{}"}))
    assert not (data_directory.parent / "x").exists()


def test_read_yelp_replaces_lone_surrogates(data_directory):
    business = rb'{"business_id": "a", "name": "A \ud83d", "categories": "Health & Medical"}'
    review = rb'{"user_id": "u", "business_id": "a", "stars": 4, "text": "cut \ud83d"}'
    data = read_yelp(write_files(data_directory, {BUSINESS_FILE: business, REVIEW_FILE: review}))
    assert (data.ratings["text"].tolist(), data.items["name"].tolist()) == (["cut ?"], ["A ?"])
    with pytest.raises(ValueError, match="line 2: missing field 'user_id'"):
        read_yelp(write_files(data_directory, {REVIEW_FILE: review + b"\n{}"}))
