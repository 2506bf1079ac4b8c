"""tools/make_venv.py, on a Python that cannot install anything."""

import shutil
from pathlib import Path

import pytest
from make_venv import ensure_pip


def test_a_python_without_pip_or_ensurepip_is_told_what_to_install():
    fails_at_everything = Path(shutil.which("false"))
    with pytest.raises(SystemExit, match=r"neither pip nor ensurepip.*apt install python3-venv"):
        ensure_pip(fails_at_everything)
