"""The names by which pickles know our public classes.

A pickle stores a class as its module and name. New ones say `pykernels`, so that files in the
package can move. Releases up to 0.2.0 stored the private module that defined the class.
"""

import sys
from types import ModuleType

_MODULES_OF_0_2_0 = "_blocks", "_enums", "_leaks", "_pool", "_workspace"


def register(package: ModuleType) -> None:
    """Make the package the home of its public classes, under its own name and the stored ones."""
    for name in package.__all__:
        if isinstance(public := getattr(package, name), type):
            public.__module__ = package.__name__
    # pickle imports the package before it looks for a module in it, so this is never too late.
    for name in _MODULES_OF_0_2_0:
        sys.modules[f"{package.__name__}.{name}"] = package
