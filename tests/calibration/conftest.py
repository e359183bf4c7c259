import pytest

from ccopt.calibration.order_statistic import OrderStatistics


@pytest.fixture
def folds_only(monkeypatch):
    """Sends a single reserve, the quickest of models, through the folds."""
    monkeypatch.setattr(OrderStatistics, "of", lambda program: None)
