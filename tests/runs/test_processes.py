import multiprocessing
import os
import signal

import pytest
from awkward import Helper

from rlrun.errors import RunError, Stopped
from rlrun.system.processes import Child
from rlrun.system.signals import PARENTS_SIGNALS, StopRequest


def test_a_child_ignores_stop_signals_but_its_own_programs_do_not():
    method = multiprocessing.get_start_method(allow_none=True)
    child = Child("a helper", Helper)
    try:
        assert multiprocessing.get_start_method(allow_none=True) == method
        for number in PARENTS_SIGNALS:  # the first while it is starting up
            os.kill(child.process.pid, number)
            child.ask(("terminate_a_program",))
            assert child.answer() == -signal.SIGTERM
        child.ask(("has_torch",))
        assert child.answer() is False
        child.ask(("fail",))
        with pytest.raises(RunError, match="as asked"):
            child.answer()
        child.ask(("die",))
        with pytest.raises(RunError, match="a helper died with exit code 3"):
            child.answer()
    finally:
        child.close()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_is_repeated_after_a_second_stops_at_once(number):
    stop = StopRequest()
    stop.handle(number, None)
    stop.handle(number, None)
    stop.requested_at -= 2
    stop.handle(signal.SIGUSR1, None)
    with pytest.raises(Stopped, match=number.name):
        stop.handle(number, None)
