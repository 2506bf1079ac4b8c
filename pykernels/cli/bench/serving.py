"""The program of a server's process. See servers.py for the other end.

It is run by its path and imports nothing of the package, so that a server can be a program that
has never heard of pykernels, or one that uses another installation.
"""

import json
import pkgutil
import sys

# Sets our lines apart from whatever a driver or a library prints.
MARK = "pykernels-bench "

if __name__ == "__main__":
    name, *arguments = json.loads(sys.stdin.readline())
    worker = pkgutil.resolve_name(name)(*arguments)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(MARK + json.dumps(getattr(worker, method)(*arguments)), flush=True)
