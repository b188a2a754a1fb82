"""The review encoder, masked batch normalization and the FM, against reference implementations."""

from dataclasses import astuple
from itertools import combinations

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from recutils.kernels import windows, windows_cpu
from recutils.kernels.packed_tokens import PackedTokens
from recutils.models.deepconn import FactorizationMachine
from recutils.nn.devices import fork_seeded_rng
from recutils.nn.text_cnn import MaskedBatchNorm, ReviewEncoder, Towers
from recutils.nn.window_cache import WindowCache
from tests.gpu_path import use_gpu_code_path

VOCABULARY_SIZE = 7


@pytest.fixture(autouse=True)
def seed_torch():
    with fork_seeded_rng(0, torch.device("cpu")):
        yield


def pack_reviews(reviews):
    """Return ``reviews`` as ``PackedTokens``, with the empty review prepended at index 0."""
    lengths = torch.tensor([0, *map(len, reviews)])
    tokens = [token for review in reviews for token in review] or [1]
    return PackedTokens(
        torch.tensor(tokens, dtype=torch.int32), lengths.cumsum(0) - lengths, lengths
    )


def compute_output_and_gradients(encoder, method, documents, reviews, embedding):
    output = getattr(encoder, method)(documents, reviews, embedding)
    output_grad = torch.arange(output.numel(), dtype=output.dtype, device=output.device).cos()
    trainable = [w for w in (*encoder.parameters(), embedding.weight) if w.requires_grad]
    return output, *torch.autograd.grad(output.flatten() @ output_grad, trainable)


def assert_matches_dense(reviews, documents, width, flags, device="cpu"):
    """With ``integer_weights`` the sums are exact, so distinct windows often tie."""
    per_review, fine_tune, integer_weights = flags
    encoder = ReviewEncoder(4, 9, width, per_review).double()
    embedding = nn.Embedding(VOCABULARY_SIZE, 4, padding_idx=0).double().requires_grad_(fine_tune)
    if integer_weights:
        for weight in (*encoder.parameters(), embedding.weight[1:]):
            weight.data.copy_(torch.randint(-1, 2, weight.shape))
    documents, reviews = torch.tensor(documents), pack_reviews(reviews)
    expected = compute_output_and_gradients(encoder, "encode_dense", documents, reviews, embedding)
    reviews = PackedTokens(*(tensor.to(device) for tensor in astuple(reviews)))
    actual = compute_output_and_gradients(
        encoder.to(device), "forward", documents.to(device), reviews, embedding.to(device)
    )
    torch.testing.assert_close(actual, expected, check_device=False)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("is_compiled", [True, False])
@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    reviews=st.lists(
        st.lists(st.integers(1, VOCABULARY_SIZE - 1), max_size=8), min_size=4, max_size=4
    ),
    documents=st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=5),
    width=st.sampled_from([3, 3, 1, 2, 4, 5]),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_encoder_output_and_gradients_match_dense(is_compiled, reviews, documents, width, flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "SCORES_PER_BLOCK", 150)  # these two force several blocks
        patch.setattr(windows_cpu, "DOCUMENTS_PER_TASK", 2)
        if not is_compiled:
            use_gpu_code_path(patch)
        assert_matches_dense(reviews, documents, width, flags)


@pytest.mark.parametrize("per_review", [False, True])
@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda",
            marks=[
                pytest.mark.gpu,
                pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU"),
            ],
        ),
    ],
)
def test_fine_tuned_encoder_matches_dense_on_empty_reviews_and_ties(device, per_review):
    reviews = [[1, 2, 3, 1, 2, 3], [], [4], [5, 5, 5, 5, 6], [1, 2, 3]]
    documents = [[5, 1, 2], [0, 0, 0], [2, 2, 3], [4, 4, 1]]
    assert_matches_dense(reviews, documents, 3, (per_review, True, True), device)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize(("width", "max_reviews"), [(1, 3), (3, 3), (4, 3), (3, 1)])
def test_fresh_window_cache_matches_dense_encoder_without_excluded_review(
    is_compiled, width, max_reviews, monkeypatch
):
    if not is_compiled:
        use_gpu_code_path(monkeypatch)
    reviews = pack_reviews([torch.randint(1, 30, (n,)).tolist() for n in (9, 1, 5, 7, 2, 6)])
    documents = torch.tensor([[1, 2, 3], [4, 0, 0], [5, 6, 1], [0, 0, 0]])[:, :max_reviews]
    towers = Towers(nn.Embedding(30, 4, padding_idx=0), 9, width, None, 5, 0.0, False).double()
    cache = WindowCache(towers, "user", documents, reviews, torch.ones(4))
    entities, exclude = torch.tensor([0, 0, 0, 1, 2, 2, -1]), torch.tensor([1, 3, 0, 4, 6, 1, 0])
    masked = documents[entities] * (documents[entities] != exclude[:, None])
    monkeypatch.setattr(ReviewEncoder, "forward", ReviewEncoder.encode_dense)
    outputs = cache.encode_documents(entities, exclude), towers("user", masked, reviews)
    torch.testing.assert_close(*outputs)
    weights = [towers.word_embedding.weight, towers.encoders["user"].convolution.weight]
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), weights) for x in outputs))


def test_encoder_matches_precomputed_output():
    encoder = ReviewEncoder(1, 1, 3, per_review=False)
    encoder.load_state_dict(
        {"convolution.weight": torch.tensor([[[1.0, 10, 100]]]), "convolution.bias": -torch.ones(1)}
    )
    embedding = nn.Embedding.from_pretrained(torch.tensor([[0.0], [1], [2], [-3]]))
    reviews = pack_reviews([[1, 2], [2], [3]])
    # The window (padding, 1, 2) scores 210. A window that spanned reviews 1 and 2 would score 221.
    actual = encoder(torch.tensor([[1, 2], [2, 0], [3, 0], [0, 0]]), reviews, embedding)
    assert actual.flatten().tolist() == [209, 19, 0, 0]


def test_masked_batch_norm_excludes_rows_outside_mask_and_outputs_zero_for_them():
    features, mask = torch.tensor([[1.0], [0.0], [5.0]]), torch.tensor([True, False, True])
    actual = MaskedBatchNorm(1, affine=False)(features, mask)
    assert actual.flatten().tolist() == pytest.approx([-1, 0, 1], abs=1e-4)


def test_normalize_padded_matches_batch_norm_of_rows_in_mask():
    reference, padded = (MaskedBatchNorm(3, affine=False).double() for _ in range(2))
    for training, row_count in [(True, 6), (True, 2), (True, 1), (True, 0), (False, 4)]:
        features = (3 + torch.randn(6, 3, dtype=torch.double)).requires_grad_()
        mask, output_grad = torch.randperm(6) < row_count, torch.randn(6, 3, dtype=torch.double)
        outputs = [
            reference.train(training)(features, mask),
            padded.train(training).normalize_padded(features, mask),
        ]
        gradients = [torch.autograd.grad(output, features, output_grad) for output in outputs]
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*gradients)
        torch.testing.assert_close(reference.state_dict(), padded.state_dict())


@pytest.mark.parametrize("is_compiled", [True, False])
def test_encoder_returns_zeros_for_empty_corpus(is_compiled, monkeypatch):
    if not is_compiled:
        use_gpu_code_path(monkeypatch)
    reviews = PackedTokens(torch.zeros(0, dtype=torch.int32), torch.tensor([0]), torch.tensor([0]))
    encoder = ReviewEncoder(2, 3, 3, per_review=False)
    actual = encoder(torch.tensor([[0, 0]]), reviews, nn.Embedding(1, 2))
    assert actual.tolist() == [[0, 0, 0]]


def test_fm_equals_explicit_sum_over_pairs():
    fm, z = FactorizationMachine(6, rank=3, std=1.0), torch.randn(5, 6)
    nn.init.normal_(fm.linear.weight)
    nn.init.normal_(fm.linear.bias)
    v = fm.factors
    pairwise_term = sum(v[j] @ v[k] * z[:, j] * z[:, k] for j, k in combinations(range(6), 2))
    torch.testing.assert_close(fm(z), fm.linear.bias + z @ fm.linear.weight[0] + pairwise_term)


@pytest.mark.parametrize(("arguments", "should_learn"), [({}, True), ({"std": 0.0}, False)])
def test_fm_learns_interaction_unless_factors_are_zero_initialized(arguments, should_learn):
    fm, z = FactorizationMachine(4, rank=2, **arguments), torch.randn(500, 4)
    optimizer = torch.optim.Adam(fm.parameters(), lr=0.05)
    for _ in range(150):
        optimizer.zero_grad()
        loss = (fm(z) - z[:, 0] * z[:, 1]).square().mean()
        loss.backward()
        optimizer.step()
    assert (loss < 0.05) == should_learn
    assert fm.factors.any() == should_learn
