"""When the host polls for a queue's end, and when it sleeps."""

import sys
from types import SimpleNamespace

import pytest

from nnkit.backends.opencl import waiting

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux polls")


@pytest.fixture
def polls(monkeypatch):
    """Waits for work that takes so many microseconds of a fake clock, and counts the polls."""
    now, event = 0, SimpleNamespace()

    def wait(waiter, microseconds):
        end, count = now + microseconds, 0

        def advance(to=None):
            nonlocal now, count
            now, count = to or now + 10, count + (to is None)
            event.command_execution_status = int(now < end)

        event.command_execution_status = 1
        monkeypatch.setattr(waiting, "os", SimpleNamespace(sched_yield=advance))
        waiter.finish(SimpleNamespace(finish=lambda: advance(max(now, end))), event)
        assert event.command_execution_status == 0
        return count

    monkeypatch.setattr(waiting, "time", SimpleNamespace(perf_counter=lambda: now / 1e6))
    return wait


def test_only_short_waits_on_a_cpu_are_polled(polls):
    for may_poll, microseconds, expected in (True, 100, 10), (True, 5000, 0), (False, 100, 0):
        waiter = waiting.Waiter(may_poll)
        assert [polls(waiter, microseconds) for _ in range(3)] == [0, expected, expected]


def test_after_a_long_poll_it_sleeps_for_a_while(polls):
    waiter = waiting.Waiter(may_poll=True)
    polls(waiter, 100)
    assert 0 < polls(waiter, 10**6) < 50
    later = [polls(waiter, 100) for _ in range(300)]
    assert not any(later[:100]) and all(later[-50:])
