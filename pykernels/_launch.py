"""How this process was started."""

import os
import sys


def is_run_command() -> bool:
    """Whether it is `pykernels run`, or `python -m pykernels run`."""
    # Python's own options come first in orig_argv, then the script or module, then its arguments.
    arguments = sys.argv[1:]
    if arguments[:1] != ["run"] or sys.orig_argv[-len(arguments) :] != arguments:
        return False
    return os.path.basename(sys.orig_argv[-len(arguments) - 1]) == "pykernels"
