"""Simulated clinics, written in the format of Yelp's download."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

from recutils.data import Dataset, simulate_reviews

RECORD_KINDS = ("business", "checkin", "review", "tip", "user")
# Businesses that the category "Health & Medical" must exclude, each with one review.
OTHER_BUSINESSES = {
    "market": ["Health Markets", "Food"],
    "diner": ["Restaurants"],
    "unlisted": None,
}


def build_business_record(
    item: str, name: str, categories: list[str] | None, is_legacy: bool = False
) -> dict:
    labels = categories if is_legacy or categories is None else ", ".join(categories)
    return {
        "business_id": item,
        "name": name,
        "stars": 2.5,
        "attributes": {"ByAppointmentOnly": "True", "Parking": {"lot": True}},
        "categories": labels,
    }


def build_review_record(
    number: int, user: str, item: str, stars: float, text: str, date: str, is_legacy: bool = False
) -> dict:
    return {
        "review_id": f"{number:022}",
        "user_id": user,
        "business_id": item,
        "stars": int(stars) if is_legacy else stars,
        **({"votes": {"useful": 0}} if is_legacy else {"useful": 0, "funny": 0, "cool": 0}),
        "text": text,
        "date": date[:10] if is_legacy else date,
    }


def encode_json_lines(records: list[dict]) -> bytes:
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records).encode()


def build_yelp_files(
    data: Dataset, is_legacy: bool = False, specialty: str = "Doctors"
) -> dict[str, bytes]:
    """Return the five JSON files by name. Legacy releases have category lists and no times."""
    businesses = [
        build_business_record(item, name, [specialty, "Health & Medical"], is_legacy)
        for item, name in data.items["name"].items()
    ]
    businesses += [
        build_business_record(item, item, labels, is_legacy)
        for item, labels in OTHER_BUSINESSES.items()
    ]
    rows = [(*row[:4], str(row.timestamp)) for row in data.ratings.itertuples(index=False)]
    rows += [
        ("passer-by", item, 1.0, f"A {item}.", "2020-02-03 04:05:06") for item in OTHER_BUSINESSES
    ]
    reviews = [build_review_record(number, *row, is_legacy) for number, row in enumerate(rows)]
    records = {"business": businesses, "review": reviews}
    return {
        f"yelp_academic_dataset_{kind}.json": encode_json_lines(records.get(kind, [{"text": kind}]))
        for kind in RECORD_KINDS
    }


def write_tar(path: Path, files: dict[str, bytes]) -> Path:
    """Write a tar that is gzip-compressed, regardless of its suffix."""
    with tarfile.open(path, "w:gz", compresslevel=1) as tar:
        for name, content in {"Dataset_User_Agreement.pdf": b"%PDF", **files}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def write_zip(path: Path, tar: Path) -> Path:
    """Wrap a tar in a zip, with the metadata file that macOS adds."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        archive.writestr("__MACOSX/Yelp JSON/._yelp_dataset.tar", b"\0\5\26\7")
        archive.write(tar, "Yelp JSON/yelp_dataset.tar")
    return path


def write_yelp_download(
    directory: Path,
    data: Dataset | None = None,
    is_legacy: bool = False,
    specialty: str = "Doctors",
) -> Path:
    """Write ``directory/Yelp-JSON.zip``, whose "Health & Medical" reviews are those of ``data``.

    With ``RECUTILS_DATA`` set to ``directory``, ``load_dataset("yelp-medical")`` finds it.
    """
    directory.mkdir(parents=True, exist_ok=True)
    tar = write_tar(
        directory / "yelp_dataset.tar",
        build_yelp_files(data or simulate_reviews(), is_legacy, specialty),
    )
    path = write_zip(directory / "Yelp-JSON.zip", tar)
    tar.unlink()
    return path
