"""Building and running generated programs as a user does."""

import os
import shutil
import subprocess

import numpy as np
import pytest

SANITIZERS = "-fsanitize=address,undefined -fno-sanitize-recover=all"


def require(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        (pytest.fail if os.environ.get("NNKIT_REQUIRE_ALL") else pytest.skip)(f"no {missing}")


class Program:
    emulator = ()

    def __init__(
        self, model, folder, target, compiler="g++", sanitized=False, main="", settings=(),
        **options,
    ):  # fmt: skip
        """`main` takes the place of run_model.cpp. `settings` go to CMake."""
        require("cmake", compiler)
        self.model, self.folder = model, folder
        # A driver keeps its compiler's memory until the process ends.
        self.env = os.environ | {
            "CXX": compiler,
            "LD_PRELOAD": "",  # ASan must be loaded first, and LiteRT's GPU preloads Vulkan
            "ASAN_OPTIONS": f"detect_leaks={target == 'cpp':d}",
        }
        model.codegen(folder, target, **options)
        if main:
            (folder / "run_model.cpp").write_text(main)
        flags = ["-DCMAKE_BUILD_TYPE=None", f"-DCMAKE_CXX_FLAGS={SANITIZERS}"] * sanitized
        configured = self.call("cmake", "-B", "build", *flags, *settings)
        if "Could NOT find OpenCL" in configured.stderr:
            require("OpenCL headers and loader")
        assert configured.returncode == 0, configured.stderr
        built = self.call("cmake", "--build", "build")
        assert (built.returncode, built.stderr) == (0, ""), built.stderr[:5000]

    def call(self, *command, **env):
        return subprocess.run(
            command, cwd=self.folder, env=self.env | env, capture_output=True, text=True
        )

    def files(self, inputs):
        """Write the inputs, and name them and the outputs."""
        for index, value in enumerate(self.model.inputs):
            inputs[value.name].tofile(self.folder / f"in{index}.bin")
        sides = ("in", self.model.inputs), ("out", self.model.outputs)
        return [f"{side}{index}.bin" for side, values in sides for index in range(len(values))]

    def run(self, inputs, *options):
        result = self.call(
            *self.emulator, "build/run_model", "model.par", *self.files(inputs), *options
        )
        if "there is no OpenCL device" in result.stderr:
            require("OpenCL driver of the system")
        assert result.returncode == 0, result.stderr[:5000]
        self.printed = result.stdout
        return {
            y.name: np.fromfile(self.folder / f"out{index}.bin", y.dtype).reshape(y.shape)
            for index, y in enumerate(self.model.outputs)
        }
