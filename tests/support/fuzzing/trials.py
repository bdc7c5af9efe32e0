"""One damaged file on its way through the stages that read and use it."""

import random
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import nnkit

_PACKAGE = Path(nnkit.__file__).parent


class Trial:
    """`passed` has the stages that gave a result, and `faults` those that did not refuse either."""

    def __init__(self, seed, folder):
        self.rng, self.folder = random.Random(seed), folder
        self.passed, self.faults = [], []

    def file(self, name, data):
        (path := self.folder / name).write_bytes(data)
        return path

    @contextmanager
    def stage(self, name):
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except nnkit.NNKitError as refusal:
            # The workbench turns any error of a pass into a refusal, which would hide it here.
            if " raised " in str(refusal) and refusal.__cause__:
                self.faults.append((name, refusal.__cause__))
        except Exception as error:
            self.faults.append((name, error))
        else:
            self.passed.append(name)


def place_of(error):
    """Its class and nnkit's innermost function, which faults of one kind have in common."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)] or frames
    return f"{type(error).__name__} in {'/'.join(Path(own[-1].filename).parts[-2:])} {own[-1].name}"
