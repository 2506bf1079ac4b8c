"""Create a virtual environment, and install what building pykernels and the named groups need.

Usage: make_venv.py FOLDER [EXTRA | DEPENDENCY_GROUP]...

It needs only the standard library. The environment also sees the packages of the Python that
creates it, so nothing that is already installed is fetched, and that makes it work offline.
"""

import sys

if sys.version_info < (3, 11):  # noqa: UP036 (any python3 may be the one that runs this)
    sys.exit("pykernels needs Python 3.11 or later. Name one, as in `make PYTHON=python3.12`.")

import site
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# An installed CUDA toolkit can stand in for it, and the build says so if there is none.
CUDA_HEADERS = "nvidia-cuda-runtime"
# Their tests are skipped without them, so an offline machine can still run the rest.
OPTIONAL_GROUPS = {"frameworks", "interop", "torch"}
BUILT_ON_TORCH = "accelerate", "lightning", "torchdata"
ASK_FOR_BUILD_TOOLS = """
from scikit_build_core.build import get_requires_for_build_wheel
print(*get_requires_for_build_wheel(), sep="\\n")
"""


def create(folder: Path) -> None:
    venv.create(folder, symlinks=True)
    # Unlike --system-site-packages, this also works when the running Python is a venv itself.
    inherited = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        inherited.insert(0, site.getusersitepackages())
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "inherited.pth").write_text(
        "".join(f"import site; site.addsitedir({path!r})\n" for path in inherited)
    )


def ensure_pip(python: Path) -> None:
    for arguments in (["-c", "import pip"], ["-m", "ensurepip"]):
        if subprocess.run([python, *arguments], capture_output=True).returncode == 0:
            return
    sys.exit(
        "This Python has neither pip nor ensurepip. Install one (on Debian and Ubuntu, "
        "`apt install python3-venv`), and try again."
    )


def with_its_pins(requirement: str, optional: list[str]) -> list[str]:
    """Asked for alone, a framework could make pip fetch a torch other than the pinned one."""
    needs_torch = requirement.startswith(BUILT_ON_TORCH)
    return [requirement, *(pin for pin in optional if needs_torch and pin.startswith("torch=="))]


def install(python: Path, required: list[str], optional: list[str]) -> None:
    def pip(requirements: list[str], *, silent: bool) -> bool:
        command = [str(python), "-m", "pip", "install", "-q", "--disable-pip-version-check"]
        # One retry, so that an offline machine is not kept waiting for what it can do without.
        patience = ["--retries=1"] if silent else []
        arguments = [*command, *patience, *requirements]
        return not requirements or subprocess.run(arguments, capture_output=silent).returncode == 0

    if pip(required + optional, silent=True):
        return
    if not pip(required, silent=False):
        sys.exit("Some required packages are missing, and pip could not install them (see above).")
    for requirement in optional:
        if not pip(with_its_pins(requirement, optional), silent=True):
            print(f"Going on without {requirement}: pip could not install it.", file=sys.stderr)


def requirements_of(names: list[str]) -> tuple[list[str], list[str]]:
    """What is required, and what is optional: the extras, some groups and the CUDA headers."""
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras, groups = config["project"]["optional-dependencies"], config["dependency-groups"]
    required, optional = list(config["project"]["dependencies"]), list[str]()
    for requirement in config["build-system"]["requires"]:
        (optional if requirement.startswith(CUDA_HEADERS) else required).append(requirement)
    for name in names:
        if name in extras:
            optional += extras[name]
        elif name in groups:
            (optional if name in OPTIONAL_GROUPS else required).extend(groups[name])
        else:
            sys.exit(f"pyproject.toml has no extra or dependency group named {name!r}.")
    return required, optional


def missing_build_tools(python: Path) -> list[str]:
    """CMake and Ninja, unless the machine has versions that will do."""
    answer = subprocess.check_output([python, "-c", ASK_FOR_BUILD_TOOLS], cwd=ROOT, text=True)
    return [line for line in answer.splitlines() if line]


def main(folder: Path, names: list[str]) -> None:
    required, optional = requirements_of(names)
    python = folder / "bin" / "python"
    if not python.exists():
        create(folder)
    print(f"Setting up {folder}", file=sys.stderr)
    ensure_pip(python)
    install(python, required, optional)
    install(python, [], missing_build_tools(python))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
