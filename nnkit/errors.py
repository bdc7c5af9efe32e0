"""The errors that nnkit raises. A message names the cause and, where there is one, the fix."""


class NNKitError(Exception):
    """The base of all of nnkit's errors. Catch it to handle any refusal."""


class FileError(NNKitError):
    """A file cannot be read or written, or is not what its name says."""


class GraphError(NNKitError):
    """An op, an edit or a whole graph is ill-formed."""


class UnsupportedError(NNKitError):
    """The request is well-formed, but nnkit cannot carry it out exactly."""


class InputError(NNKitError):
    """An argument or an input tensor does not fit the model."""


class DeviceError(NNKitError):
    """There is no usable OpenCL device, or a device, a runtime or a user's backend has failed."""
