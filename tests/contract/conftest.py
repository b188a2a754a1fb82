import pytest

from tests.contract import get_fitted_model


@pytest.fixture
def model(model_class):
    return get_fitted_model(model_class)
