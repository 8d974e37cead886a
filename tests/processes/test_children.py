import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from pipeline.errors import InputError, RunError
from pipeline.processes import Child, ChildDied, ForkServer, Pool
from tests.support.envs import segfault
from tests.support.processes import is_running, start_script, survivors


def call(server, handler, *arguments, log=os.devnull):
    with Child(server.address, handler, log) as child:
        child.ask(*arguments)
        return child.answer()


def test_a_child_keeps_its_handler_between_requests(server):
    seen = []
    with Child(server.address, lambda item: seen.append(item) or (os.getpid(), seen)) as child:
        for item in "ab":
            child.ask(item)
            answer = child.answer()
    assert answer == (child.pid, ["a", "b"])
    assert not is_running(child.pid)


def test_nothing_leaks_from_one_child_to_the_next(server):
    call(server, lambda: setattr(sys, "leaked", True))
    assert not call(server, lambda: hasattr(sys, "leaked"))


def test_a_child_works_in_the_callers_folder_and_writes_to_its_log(server, workdir):
    call(server, lambda: (print(Path.cwd()), print("warned", file=sys.stderr)), log=workdir / "log")
    assert (workdir / "log").read_text().split() == [str(workdir), "warned"]


def test_an_error_that_cannot_be_pickled_arrives_with_its_traceback(server):
    def grind():
        class Local(Exception):
            def __reduce__(self):
                raise TypeError

        raise Local("jammed")

    with pytest.raises(RunError, match="Local: jammed") as raised:
        call(server, grind)
    assert "in grind" in str(raised.value.__cause__)


def test_an_input_error_keeps_its_class_and_its_problems(server):
    def refuse():
        raise InputError("one", "two")

    with pytest.raises(InputError) as raised:
        call(server, refuse)
    assert raised.value.problems == ("one", "two")


@pytest.mark.parametrize(
    ("handler", "error", "message"),
    [
        (segfault, ChildDied, r"killed by SIGSEGV \(Segmentation fault"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), ChildDied, "SIGKILL .*lack of memory"),
        (lambda: os._exit(0), ChildDied, "exited with status 0 before it had finished"),
        (lambda: sys.exit(0), RunError, "SystemExit: 0"),
    ],
)
def test_a_death_is_named_and_the_server_carries_on(server, handler, error, message):
    with pytest.raises(error, match=message):
        call(server, handler)
    assert call(server, abs, -1) == 1


def test_a_death_is_noticed_while_a_grandchild_holds_the_channel_open(server):
    def fork_and_die():
        if os.fork() == 0:
            time.sleep(600)
        os._exit(3)

    with pytest.raises(ChildDied, match="status 3"):
        call(server, fork_and_die)


def test_closing_a_child_ends_the_processes_it_started(server):
    assert not is_running(call(server, lambda: subprocess.Popen(["sleep", "600"]).pid))


def test_closing_the_server_ends_a_busy_child_and_removes_its_socket():
    with ForkServer() as server:
        child = Child(server.address, time.sleep)
        child.ask(600)
        assert not child.ready(0)
    assert not is_running(child.pid)
    assert not Path(server.address).parent.exists()
    child.close()


def test_a_killed_server_is_an_error_and_takes_its_children_along():
    with ForkServer() as server, Child(server.address, time.sleep) as child:
        child.ask(600)
        psutil.Process(child.pid).parent().kill()
        with pytest.raises(ChildDied, match="lost its fork server"):
            child.answer()
        assert not survivors([child.pid])


def test_a_server_that_cannot_start_is_an_error():
    with ForkServer(preload=["not_installed"]) as server, pytest.raises(ChildDied, match="could not start"):
        call(server, abs, -1)


def test_the_server_and_its_children_die_with_their_owner(tmp_path):
    source = """
import time
from pipeline.processes import Child, ForkServer
server = ForkServer()
child = Child(server.address, time.sleep)
child.ask(600)
print(child.pid, flush=True)
child.answer()
"""
    with start_script(tmp_path, source) as owner:
        child = psutil.Process(int(owner.stdout.readline()))
        family = [child.pid, child.ppid()]
        owner.kill()
    assert not survivors(family)


def test_a_request_that_fails_or_kills_its_child_costs_only_itself(server):
    def divide(number):
        return os._exit(1) if number < 0 else 12 // number

    with Pool(server.address, divide, size=2) as pool:
        answers = dict(pool.map([1, -1, 2, 0, 3, 4]))
    assert isinstance(answers.pop(-1), ChildDied)
    assert "ZeroDivisionError" in str(answers.pop(0))
    assert answers == {1: 12, 2: 6, 3: 4, 4: 3}


def test_a_pool_reuses_its_children_and_ends_them(server):
    with Pool(server.address, lambda _: os.getpid(), size=2) as pool:
        pids = {pid for _, pid in pool.map(range(8))}
    assert len(pids) == 2
    assert not any(map(is_running, pids))


def test_a_request_that_hangs_costs_only_itself(server):
    with Pool(server.address, time.sleep, size=2, timeout=3) as pool:
        answers = dict(pool.map([600, 0, 0.01]))
    assert "no answer in 3 seconds" in str(answers.pop(600))
    assert answers == {0: None, 0.01: None}
