import compileall
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Each worker has one core, and BLAS threads that wait for another slow it down many times.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Many tests start Python anew, which is slow where it writes no bytecode by itself.
compileall.compile_dir(Path(__file__).parents[1] / "nnkit", quiet=1)

pytest.register_assert_rewrite("tests.support")

# Seeded and quick. NNKIT_EXAMPLES=1000 searches wider, with fresh seeds.
settings.register_profile(
    "nnkit",
    max_examples=int(os.environ.get("NNKIT_EXAMPLES", 25)),
    derandomize="NNKIT_EXAMPLES" not in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("nnkit")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Schedules that the user has tuned must not change the tests' plans."""
    os.environ["NNKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def folder_named_by(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name the folder of {what}")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def corpus():
    return folder_named_by("NNKIT_CORPUS", "published test models")


@pytest.fixture(scope="session")
def keras_models():
    return folder_named_by("NNKIT_KERAS_MODELS", "full-size models from TensorFlow's converter")


@pytest.fixture(scope="session")
def torch_models():
    return folder_named_by("NNKIT_TORCH_MODELS", "transformers from PyTorch's ONNX exporters")


@pytest.fixture(scope="session")
def opencl():
    from nnkit import NNKitError
    from nnkit.backends.opencl.device import default_context

    try:
        default_context()
    except NNKitError as error:
        (pytest.fail if os.environ.get("NNKIT_REQUIRE_ALL") else pytest.skip)(str(error))


@pytest.fixture(params=["numpy", "opencl"])
def backend(request):
    if request.param == "opencl":
        request.getfixturevalue("opencl")
    return request.param
