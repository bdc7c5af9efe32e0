"""Models to try nnkit on.

The builders need no file, and are untrained: their answers mean nothing. `digits_vit` is trained,
and `download` fetches trained MobileNets.
"""

from nnkit.samples.inception import inception_v3
from nnkit.samples.mobilenet import mobilenet_v1, mobilenet_v2
from nnkit.samples.published import download
from nnkit.samples.trained import digits, digits_vit

__all__ = ["digits", "digits_vit", "download", "inception_v3", "mobilenet_v1", "mobilenet_v2"]
