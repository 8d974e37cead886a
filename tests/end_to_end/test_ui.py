import re

import psutil

from tests.support.processes import survivors
from tests.support.sweeps import answer, start, wait_until


def test_the_ui_serves_the_store_to_this_machine_alone(runner, workdir):
    runner.sweep("tracking.experiment=mine")
    with start(workdir, "ui", "--port", "0") as process:
        try:
            address = re.search(r"http://[\d.:]+", process.stdout.readline())[0]
            found = wait_until(lambda: answer(f"{address}/api/2.0/mlflow/experiments/get?experiment_id=1"))
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            hosts = {c.laddr.ip for member in family for c in member.net_connections() if c.status == "LISTEN"}
        finally:
            process.terminate()
    assert "mine" in found
    assert hosts == {"127.0.0.1"}
    assert survivors([member.pid for member in family]) == []


def test_the_ui_makes_no_store_of_its_own(runner, workdir):
    assert "Run a sweep first" in runner("ui", expect=2).err
    assert not list(workdir.iterdir())
