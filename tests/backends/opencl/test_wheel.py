"""The PoCL of the `pocl` extra, in whose memory nnkit corrects the name of a newer CPU."""

import ctypes
import subprocess
import sys
from types import SimpleNamespace

import pytest

from nnkit.backends.opencl import device, wheel
from tests.backends.integer_cases import integer_products

pytest.importorskip("pocl_binary_distribution")

SKYLAKE = {"avx2", "fma", "f16c", "bmi2"} | {
    f"avx512{part}" for part in ["f", "cd", "bw", "dq", "vl"]
}


def name_in(found):
    address = ctypes.c_size_t.from_address(found.int_ptr + wheel.CPU_NAME_OFFSET).value
    return ctypes.string_at(address).decode()


def device_pointing_to(address):
    record = (ctypes.c_size_t * 100)(*[address] * 100)
    return SimpleNamespace(int_ptr=ctypes.addressof(record), record=record)


def test_the_offset_is_that_of_the_name_in_the_real_driver():
    """PoCL spells the name at the end of its version, which it works out once at its start."""
    [found] = [x for x in device.all_devices() if x.driver_version == wheel.VERSION]
    wheel.complete(found)
    stated = found.version.partition("-gnu-")[2]
    assert name_in(found) in (("skx", "haswell") if stated == "generic" else (stated,))


@pytest.mark.parametrize(
    ("stored", "features", "expected"),
    [
        (b"generic", SKYLAKE, b"skx"),
        (b"generic", SKYLAKE - {"avx512bw"}, b"haswell"),
        (b"generic", {"avx", "sse4_2"}, b"generic"),
        (b"znver3", SKYLAKE, b"znver3"),
        (b"generics", SKYLAKE, b"generics"),
    ],
)
def test_only_an_unknown_name_is_overwritten(monkeypatch, stored, features, expected):
    monkeypatch.setattr(wheel, "features", lambda: features)
    text = ctypes.create_string_buffer(stored + b"\0after")
    wheel.set_cpu_name(device_pointing_to(ctypes.addressof(text)))
    assert text.value == expected
    assert text.raw.endswith(b"\0after\0")


@pytest.mark.parametrize("address", [0, 8, 1 << 46, (1 << 64) - 1])
def test_a_field_that_is_no_pointer_does_no_harm(address):
    found = device_pointing_to(address)
    wheel.set_cpu_name(found)
    assert set(found.record) == {address}


def test_the_extra_alone_serves_a_machine_without_a_driver_or_a_toolchain(tmp_path):
    (tmp_path / "model.tflite").write_bytes(integer_products(0, "int8"))
    command = [sys.executable, "-m", "nnkit", "compare", "model.tflite"]
    env = dict.fromkeys(("PATH", "OCL_ICD_VENDORS", "POCL_CACHE_DIR"), str(tmp_path))
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr + result.stdout
    assert "opencl (pthread" in result.stdout
