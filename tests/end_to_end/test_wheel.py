import subprocess
import sys
import zipfile

from tests.support.processes import ROOT
from tests.support.sweeps import start


def test_the_wheel_runs_a_sweep_away_from_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    installed = {"PYTHONPATH": str(site)}

    assert str(site / "pipeline/conf") in start(tmp_path, "--info", "searchpath", env=installed).communicate()[0]
    process = start(tmp_path, "-m", "algo=a2c", "seed=0,1", "experiment=smoke", "train.engine=sb3", env=installed)
    out, _ = process.communicate()
    assert process.returncode == 0, out
    assert "preset tuned/a2c.yml" in out
