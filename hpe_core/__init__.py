"""Head pose estimation: two papers' models, one trainer, and a small estimator.

Angles are degrees, in the order yaw, pitch, roll; images are RGB.
"""

import lazy_loader

__version__ = "0.7.0"

# `__init__.pyi` lists the public names. Each is imported on first use, so that `hpe --help` and
# the default estimator do not import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
