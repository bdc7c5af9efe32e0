"""Trained MobileNets, fetched from the repositories of those who publish them."""

from dataclasses import dataclass
from pathlib import Path

from nnkit.errors import FileError, InputError
from nnkit.files import CACHE_VARIABLE, cache_folder

HOST = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Source:
    """A file in a GitHub repository, at one commit."""

    repo: str
    commit: str
    path: str
    sha256: str

    @property
    def url(self) -> str:
        return f"{HOST}/{self.repo}/{self.commit}/{self.path}"


SOURCES = {
    "mobilenet_v1_0.25_128": Source(
        "zhenhuaw-me/tflite2onnx",
        "32d4d5731be506d5797c648fa73a91b36a80222b",
        "assets/tests/mobilenet_v1_0.25_128.tflite",
        "0a0a478e343a22870db7df88f222728d9b08135cd7bee9bb6edd1b5c4d96f2e0",
    ),
    "mobilenet_v1_0.25_128_quant": Source(
        "google-coral/test_data",
        "104342d2d3480b3e66203073dac24f4e2dbb4c41",
        "mobilenet_v1_0.25_128_quant.tflite",
        "cb273c23ee76374b05b9583177e28aa19744858a7679c56a250e83d0333da785",
    ),
    "tf2_mobilenet_v2_1.0_224_ptq": Source(
        "google-coral/test_data",
        "104342d2d3480b3e66203073dac24f4e2dbb4c41",
        "tf2_mobilenet_v2_1.0_224_ptq.tflite",
        "5d3137241276e79c86d14a74fe43581398ae0e815191d3dba45495b810840e8c",
    ),
    "ssd_mobilenet_v1_quant": Source(
        "tensorflow/tflite-support",
        "dd3362ea685bb7ab1f7268c81ec567d3b720ae57",
        "tensorflow_lite_support/cc/test/testdata/task/vision/"
        "coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite",
        "61d598093ed03ed41aa47c3a39a28ac01e960d6a810a5419b9a5016a1e9c469b",
    ),
}


def download(name: str) -> Path:
    """The path of a published, trained .tflite file, fetched unless the cache has a sound copy.

    The names are "mobilenet_v1_0.25_128", "mobilenet_v1_0.25_128_quant",
    "tf2_mobilenet_v2_1.0_224_ptq" and "ssd_mobilenet_v1_quant". The cache is the folder that
    the environment variable NNKIT_CACHE names, or else "nnkit" in the user's cache folder.
    """
    import pooch
    import requests

    if not isinstance(name, str) or name not in SOURCES:
        raise InputError(f"there is no published model {name!r}; choose from {', '.join(SOURCES)}")
    source = SOURCES[name]
    cache = cache_folder()
    failure = f"cannot download {name} from {source.url}"
    # The errors of requests come first because they are OSErrors, and some are ValueErrors too.
    try:
        return Path(pooch.retrieve(source.url, f"sha256:{source.sha256}", f"{name}.tflite", cache))
    except requests.HTTPError as error:
        assert error.response is not None
        status = f"{error.response.status_code} {error.response.reason}"
        raise FileError(f"{failure}: the server answered HTTP {status}") from error
    except requests.RequestException as error:
        raise FileError(f"{failure}: the connection failed; check the network ({error})") from error
    except ValueError as error:
        raise FileError(
            f"{failure}: what arrived does not have the checksum {source.sha256}, and was deleted"
        ) from error
    except OSError as error:
        raise FileError(
            f"cannot keep {name} in the cache {cache}: {error.strerror or error}; "
            f"set {CACHE_VARIABLE} to a folder that you can write to"
        ) from error
