"""Reading the untagged layout, which has class names in place of tags and older attribute names.

Every format-1 file has this layout. So do the first format-2 files, which have a few more fields.
"""

import hashlib
import re
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from recutils.core.interactions import SIDES
from recutils.core.serialization import SERIALIZABLE, Arrays
from recutils.models.model_file import SavedState, TorchCodec

#: For each old class name: its tag, and the new names of its fields.
TYPES: dict[str, tuple[str, dict[str, str]]] = {
    "Attributes": ("side_feature_encoder", {"centre": "mean"}),
    "Beliefs": (
        "factor_posterior",
        {"doubts": "variances", "noise": "noise_multipliers"}
        | {"weights": "prior_weights", "precision": "prior_precision"},
    ),
    "DenseFeature": ("dense_feature", {"centre": "mean", "spread": "std", "digest": "cache_key"}),
    "IdMap": ("id_index", {"labels": "ids"}),
    "Levels": ("ordered_probit", {"ratings": "levels", "cuts": "thresholds"}),
    "Offsets": (
        "bias_terms",
        {"users": "user_biases", "user_penalty": "user_regularization"}
        | {"items": "item_biases", "item_penalty": "item_regularization"},
    ),
    "OneHotWords": ("one_hot_words", {}),
    "PairSet": ("pair_set", {"user_codes": "user_indices", "item_codes": "item_indices"}),
    "ParagraphVectors": ("doc2vec_model", {"noise": "negative_samples"}),
    "Projection": ("pca_projection", {"axes": "components", "centre": "mean"}),
    "RatingClasses": ("rating_classes", {"shares": "priors"}),
    "ReviewProfiles": ("review_features", {"reader": "projection", "penalties": "pseudocounts"}),
    "ReviewStore": ("review_store", {"words": "tokens", "times": "timestamps"}),
    "Rows": ("interactions", {"seconds": "timestamps", "text_seconds": "text_timestamps"}),
    "Scale": ("rating_scaler", {"spread": "std"}),
    "Sittings": ("session_effects", {"span": "seconds"}),
    "Topics": ("lda_model", {}),
    "Vocabulary": ("vocabulary", {}),
    "WhoRatedWhat": (
        "implicit_features",
        {"rarity": "column_weights", "counts": "count_range", "enough": "reliable_count"},
    ),
}
ATTRIBUTES = {"known_": "interactions_", "scale_": "scaler_", "offsets_": "biases_"}
BAYESIAN_ATTRIBUTES = {
    "attributes_": "side_encoders_",
    "beliefs_": "posteriors_",
    "levels_": "probit_",
    "meetings_": "implicit_features_",
    "n_rated_": "trained_counts_",
    "reads_text_": "uses_text_",
    "reviews_": "review_features_",
    "sittings_": "session_effects_",
    "usual_item_": "mean_item_features_",
}
FEATURES = {"who rated what": "interactions", "activity": "log_count", "side data": "side_data"}
FEATURES |= {"tone": "sentiment", "themes": "topics"}
#: Patterns in the keys of a network's ``state_dict``, and their replacements.
WEIGHTS = {
    r"row_of$": "table_rows",
    r"^(user|item)_vectors\.": r"\1_embedding.",
    r"^towers\.vectors\.": "towers.word_embedding.",
    r"^towers\.scalers\.": "towers.norms.",
    r"^embed\.words\.": "embedding.word_embedding.",
    r"^embed\.readers\.": "embedding.lstms.",
    r"^embed\.": "embedding.",
    r"^head\.": "mlp.",
}


class UntaggedCodec(TorchCodec):
    def decode(self, value: Any) -> Any:
        match value:
            case {"frame": [key, index]}:
                return self.read_parquet(key).set_axis(self.decode(index))
            case {"object": [name, values]}:
                tag, field_names = TYPES[name]
                return SERIALIZABLE[tag](**_rename_keys(self.decode(values), field_names))
        return super().decode(value)


def compute_format_1_checksum(arrays: Arrays) -> str:
    """This checksum omits dtypes, so return "" if the values contradict one."""
    digest = hashlib.sha256()
    for key in sorted(arrays):
        digest.update(arrays[key].tobytes())
    return "" if any(map(_has_wrong_dtype, arrays.values())) else digest.hexdigest()


def _has_wrong_dtype(array: np.ndarray) -> bool:
    """Floats read as integers are near overflow, and integers read as floats are subnormal."""
    if array.dtype in (np.uint8, np.bool_) or not array.any():
        return False
    if array.dtype.kind == "f":
        return bool((np.abs(array) < np.finfo(array.dtype).tiny).all())
    return array.dtype.kind != "i" or np.abs(array / 2 ** (8 * array.itemsize - 3)).max() >= 1


def migrate_state(version: int, description: dict[str, Any], arrays: Arrays) -> SavedState:
    """Return the state in an untagged file, as the current format would have stored it."""
    codec = UntaggedCodec(arrays)
    parameters = codec.decode(description["settings"])
    if "tokenizer" in description["functions"]:
        parameters["tokenizer"] = description.get("tokenizer") or "custom"
    attributes = _rename_keys(codec.decode(description["fitted"]), ATTRIBUTES)
    attributes.setdefault("valid_pairs_", None)
    if version == 1 and description["class"] in ("DeepFM", "WideDeep", "ReviewRNN"):
        # These models took any truthy value, even "masked", to mean "always".
        parameters["target_review"] = bool(parameters["target_review"])
    if "tables_" in attributes:  # MF and PMF
        attributes["user_parameters_"], attributes["item_parameters_"] = attributes.pop("tables_")
    elif "flags_" in attributes:  # GenreDNN
        attributes = _rename_keys(attributes, {"flags_": "item_genres_", "epochs_": "best_epochs_"})
    elif "beliefs_" in attributes:
        attributes = _migrate_bayesian_mf(attributes)
    elif "network_" in attributes:
        attributes = _migrate_network(attributes)
    return SavedState(parameters, attributes)


def _migrate_bayesian_mf(attributes: dict[str, Any]) -> dict[str, Any]:
    new = _rename_keys(attributes, BAYESIAN_ATTRIBUTES)
    new["mean_item_features_"] = _rename_keys(new["mean_item_features_"], FEATURES)
    new["projections_"] = _key_by_side(_rename_keys(x, FEATURES) for x in new["projections_"])
    for name in ("side_encoders_", "posteriors_", "implicit_features_", "trained_counts_"):
        new[name] = _key_by_side(new[name])
    if reviews := new["review_features_"]:
        rows, counts = replace(reviews.rows, timestamps=None), _key_by_side(reviews.pseudocounts)
        new["review_features_"] = replace(reviews, rows=rows, pseudocounts=counts)
    rows = new["interactions_"]
    if new["uses_text_"] and rows.text_timestamps is None:  # a review had its rating's timestamp
        new["interactions_"] = replace(rows, text_timestamps=rows.timestamps)
    return new


def add_empty_ensemble(attributes: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a ``BayesianMF`` whose priors read rated reviews, and that has no second stage."""
    from recutils.models.bayesian_mf.ensemble import Ensemble  # late, because it imports torch

    new: dict[str, Any] = attributes | {"ensemble_": Ensemble(), "rounds_outward_": False}
    means, slope = new["mean_item_features_"], new.pop("review_slope_")
    new["mean_item_features_"] = {x: means[x] for x in ("interactions", "log_count") if x in means}
    if reviews := new["review_features_"]:
        tfidf = sparse.csr_array((len(reviews.rows), len(reviews.vocabulary)), dtype=np.float32)
        new["review_features_"] = replace(reviews, tfidf=tfidf, slopes=slope * reviews.slopes)
    return new


def _migrate_network(attributes: dict[str, Any]) -> dict[str, Any]:
    new = _rename_keys(attributes, {"reviews_": "store_", "vectors_": "word_vectors_"})
    patterns = WEIGHTS
    if "output.weight" in new["network_"]:  # DMF's output layer is now the last of its MLP
        hidden_count = sum(key.startswith("layers.") for key in new["network_"]) // 2
        patterns = WEIGHTS | {"^layers": "mlp", "^output": f"mlp.{3 * hidden_count}"}
    for pattern, replacement in patterns.items():
        new["network_"] = {re.sub(pattern, replacement, k): x for k, x in new["network_"].items()}
    if "trained_" in new:  # DeepFRR
        new["trained_users_"], new["trained_items_"] = new.pop("trained_")
    for side in SIDES:
        # DeepCoNN and ReviewRNN stored no counts. They have no id embeddings, so never read these.
        counts = new.pop(f"{side}_counts_", np.bincount(new["interactions_"].get_indices(side)))
        new.setdefault(f"trained_{side}s_", counts > 0)
    return new


def _key_by_side(values: Any) -> dict[str, Any]:
    return {side: value for side, value in zip(SIDES, values, strict=False) if value is not None}


def _rename_keys(values: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in values.items()}
