import matplotlib
import matplotlib.pyplot as plt
import pytest

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def render_and_close(monkeypatch):
    """Every figure of a test must also render, and none may be shown."""
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("A plot called show."))
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()
    finally:
        plt.close("all")
