"""The published data sets. Tests are skipped if there is no local copy."""

import pandas as pd
import pytest

from recutils.data import amazon, load_dataset, movielens, read_ratings
from recutils.data.download import find_local_copy


def find_data_directory(name):
    return find_local_copy(movielens.SOURCES.get(name) or amazon.build_source(name))


@pytest.mark.parametrize(
    ("name", "row_count", "user_count"),
    [
        ("ml-100k", 100_000, 943),
        ("ml-latest-small", 100_836, 610),
        ("amazon-2014/Musical_Instruments", 10_261, 1_429),
        ("amazon-2018/All_Beauty", 5_269, 991),
        ("amazon-2014/Amazon_Instant_Video", 37_126, 5_130),
        ("amazon-2014/Patio_Lawn_and_Garden", 13_272, 1_686),
        ("amazon-2014/Digital_Music", 64_706, 5_541),
        ("amazon-2014/Beauty", 198_502, 22_363),
        ("amazon-2018/Digital_Music", 169_781, 16_566),
        ("ml-1m", 1_000_209, 6_040),
    ],
)
def test_load_dataset_matches_published_sizes(load_real_dataset, name, row_count, user_count):
    data = load_real_dataset(name)
    assert len(data.ratings) + data.report.repeated_pairs == data.report.rows_read == row_count
    assert data.ratings["user"].nunique() == user_count
    assert not data.ratings.duplicated(["user", "item"]).any()
    assert len(load_dataset(name, keep_duplicates=True).ratings) == row_count


def test_movielens_reader_parses_side_data(load_real_dataset):
    data = load_real_dataset("ml-100k")
    assert data.items.loc[543, "title"] == "Misérables, Les (1995)"
    assert data.items.loc[1].tolist() == ["Toy Story (1995)", 1995, "Animation|Children's|Comedy"]
    assert data.items["genres"].str.get_dummies().shape == (1682, 19)
    assert data.users.shape == (943, 3)


def test_movielens_folds_match_published_files(load_real_dataset):
    folds = load_real_dataset("ml-100k").folds
    directory = find_data_directory("ml-100k") / "ml-100k"
    if not (directory / "u1.base").exists():
        pytest.skip("this copy of ml-100k lacks the fold files")
    for number, fold in enumerate(folds, 1):
        for part, suffix in zip(fold, ["base", "test"], strict=True):
            published = pd.read_csv(directory / f"u{number}.{suffix}", sep="\t", header=None)
            assert (part.iloc[:, :3].to_numpy() == published.iloc[:, :3].to_numpy()).all()


def test_read_ratings_matches_amazon_reader(load_real_dataset):
    name = "amazon-2014/Musical_Instruments"
    data = load_real_dataset(name)
    path = find_data_directory(name) / "amazon/reviews_Musical_Instruments_5.json.gz"
    assert data.report.empty_texts == 7
    pd.testing.assert_frame_equal(read_ratings(path), data.ratings)


@pytest.mark.parametrize(
    ("name", "relative_path"),
    [
        ("amazon-2014/Amazon_Instant_Video", "amazon/reviews_Amazon_Instant_Video_5.json.gz"),
        ("amazon-2018/Digital_Music", "amazon/Digital_Music_5.json.gz"),
        ("ml-1m", "ml-1m/ratings.dat"),
    ],
)
def test_read_ratings_matches_load_dataset_on_large_files(load_real_dataset, name, relative_path):
    expected = load_real_dataset(name).ratings
    pd.testing.assert_frame_equal(read_ratings(find_data_directory(name) / relative_path), expected)
