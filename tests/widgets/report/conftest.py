import pytest

from tests.widgets import bridge


@pytest.fixture
def open_report(show):
    def open_report(report):
        requests = bridge.mount(page := show(bridge.PAGE), widget := report.view())
        return widget, page, requests

    return open_report
