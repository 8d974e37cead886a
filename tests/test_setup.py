import platform

import pytest

from scripts.bootstrap import why_unsupported


@pytest.mark.parametrize(
    ("system", "machine", "libc", "macos", "cause"),
    [
        ("Linux", "x86_64", ("glibc", "2.36"), "", None),
        ("Darwin", "arm64", ("", ""), "14.0", None),
        ("Darwin", "arm64", ("", ""), "13.6.1", "macOS 14 or later"),
        ("Darwin", "x86_64", ("", ""), "15.1", "Intel Macs"),
        ("Linux", "x86_64", ("glibc", "2.17"), "", "has glibc 2.17"),
        ("Linux", "aarch64", ("", ""), "", "another C library"),
        ("Linux", "ppc64le", ("glibc", "2.36"), "", "Linux on ppc64le"),
    ],
)
def test_set_up_names_why_a_system_has_no_wheels(monkeypatch, system, machine, libc, macos, cause):
    for name, value in {"system": system, "machine": machine, "libc_ver": libc, "mac_ver": (macos,)}.items():
        monkeypatch.setattr(platform, name, lambda value=value: value)
    assert cause in why_unsupported() if cause else why_unsupported() is None
