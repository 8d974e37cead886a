"""The work behind `scripts/setup`. It runs before anything is installed, so it uses the standard library."""

import argparse
import fcntl
import hashlib
import platform
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
CONSTRAINTS = ROOT / "constraints.txt"
STAMP = VENV / "setup.stamp"  # absent from the start of an install until its end
WITH_ALL = VENV / "setup.all"  # once --all has succeeded, later installs keep to it
_FILL_THE_CACHE = (
    "import gc; gc.set_threshold(100_000); import pipeline.engines.fused.compiled.on_policy",
    "from pipeline.tracking.settings import mlflow_settings\n"
    "with mlflow_settings(): from pipeline.tracking.stores.sqlite import template; template()",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/setup", description="Make .venv, or bring it up to date.")
    parser.add_argument("--all", action="store_true", help="add every extra, and the development tools")
    everything = parser.parse_args().all
    if is_current(everything):
        return
    if cause := why_unsupported():
        say(f"The pinned set-up cannot be installed here: {cause}. `pip install .` may find older versions that can.")
        sys.exit(2)
    VENV.mkdir(exist_ok=True)
    with (VENV / "setup.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("Waiting for another set-up of .venv to end.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if is_current(everything):
            return
        stamp = fingerprint()
        STAMP.unlink(missing_ok=True)
        install(everything or WITH_ALL.exists(), lock.fileno())
        if everything:
            WITH_ALL.touch()
        STAMP.write_text(stamp)


def why_unsupported() -> str | None:
    """The pinned torch has wheels only for some systems, and pip would merely say that it finds no such version."""

    def is_before(version: str, *least: int) -> bool:
        return tuple(map(int, re.findall(r"\d+", version))) < least

    system, machine, (library, version) = platform.system(), platform.machine(), platform.libc_ver()
    if system == "Darwin" and machine != "arm64":
        return "torch has no build for Intel Macs, or for a Python that runs under Rosetta"
    if system == "Darwin":
        release = platform.mac_ver()[0]
        return f"torch needs macOS 14 or later, and this is {release}" if is_before(release, 14) else None
    if system != "Linux" or machine not in ("x86_64", "aarch64"):
        return f"it supports Linux on x86_64 or aarch64 and macOS on Apple silicon, and this is {system} on {machine}"
    if library != "glibc" or is_before(version, 2, 28):
        own = f"{library} {version}".strip() or "another C library"
        return f"torch needs glibc 2.28 or later, and this system has {own}"
    return None


def fingerprint() -> str:
    """The project's place counts too, since an editable install points at it."""
    inputs = [(ROOT / "pyproject.toml").read_bytes(), CONSTRAINTS.read_bytes(), bytes(ROOT)]
    return hashlib.sha256(b"\0".join(inputs)).hexdigest()


def is_current(everything: bool) -> bool:
    try:
        return STAMP.read_text() == fingerprint() and PYTHON.exists() and (WITH_ALL.exists() or not everything)
    except FileNotFoundError:
        return False


def install(everything: bool, lock: int) -> None:
    def run(*command: str | Path) -> None:
        # The child holds the lock too, so that a pip which outlives this process still keeps others out.
        subprocess.run(command, cwd=ROOT, check=True, stdout=sys.stderr, pass_fds=[lock])

    def pip(*arguments: str) -> None:
        run(PYTHON, "-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check", *arguments)

    say("Setting up .venv. The first time takes a few minutes.")
    if not is_usable():
        interpreter = Path(sys.executable).resolve()  # this process may have come through one of the links
        for link in PYTHON.parent.glob("python*"):  # venv would keep links to an interpreter that has gone
            link.unlink()
        run(interpreter, "-m", "venv", VENV)
    # torch goes first and by its exact version, so that a CPU build on offer is taken before a CUDA one.
    pip(*re.findall(r"^torch==\S+", CONSTRAINTS.read_text(encoding="utf-8"), re.MULTILINE))
    if everything:
        pip("pip>=25.1")  # for --group
        pip("--constraint", CONSTRAINTS.name, "--editable", ".[all]", "--group", "dev")
    else:
        pip("--constraint", CONSTRAINTS.name, "--editable", ".")
    # pip would compile on one core. Some packages hold files for other Pythons, so a failure is no fault.
    folders = VENV / "lib", ROOT / "pipeline"
    subprocess.run([PYTHON, "-W", "ignore", "-m", "compileall", "-qq", "-j", "0", *folders], pass_fds=[lock])
    say("Compiling the kernels of A2C and PPO, and making the template of an MLflow store.")
    for each in [subprocess.Popen([PYTHON, "-c", code], cwd=ROOT, stdout=sys.stderr) for code in _FILL_THE_CACHE]:
        each.wait()  # whatever fails here is done again, and explained, by the first command that needs it
    say(".venv is ready.")


def is_usable() -> bool:
    test = "import sys, pip; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 13))"
    if not (PYTHON.exists() and (VENV / "pyvenv.cfg").exists()):
        return False
    return subprocess.run([PYTHON, "-I", "-c", test], capture_output=True).returncode == 0


def say(message: str) -> None:
    print(message, file=sys.stderr)  # stdout belongs to the command that follows


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        say(f"Set-up failed at `{' '.join(map(str, error.cmd))}`. Fix the cause above, and run it again.")
        sys.exit(2)
    except OSError as error:
        say(f"Set-up failed: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        say("Set-up was interrupted. The next command will finish it.")
        sys.exit(130)
