import pytest

from tests.widgets import bridge


@pytest.fixture
def live(show):
    """Shows a view, wired to its Python object."""

    def live(view):
        page = show(bridge.PAGE)
        page.requests_made = bridge.mount(page, view)
        page.wait_for_selector(".scene[transform]")
        return page

    return live
