"""Work in a fork."""

import os
import sys
import threading
import time

import pytest

from estimo.cli.aside import aside

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="it forks only on Linux"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setenv("ESTIMO_THREADS", "2")
    monkeypatch.setattr(threading, "active_count", lambda: 1)  # other tests leave threads behind


def test_a_long_result_comes_from_another_process_which_then_is_gone():
    with aside(lambda: (os.getpid(), "x" * 10**6)) as result:
        process, text = result()
    assert process != os.getpid()
    assert len(text) == 10**6
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


def test_one_thread_means_one_process(monkeypatch):
    monkeypatch.setenv("ESTIMO_THREADS", "1")
    with aside(os.getpid) as result:
        assert result() == os.getpid()


def test_an_error_is_raised_by_the_call_that_waits():
    with aside(lambda: 1 / 0) as result, pytest.raises(ZeroDivisionError):
        result()


def test_work_that_nobody_waits_for_is_stopped(tmp_path):
    with aside(lambda: (time.sleep(5), (tmp_path / "done").touch())):
        pass
    assert not (tmp_path / "done").exists()
