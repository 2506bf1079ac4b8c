"""tools/make_venv.py, on a Python that cannot install anything."""

import shutil
import subprocess
from pathlib import Path

import pytest
from make_venv import ensure_pip, install, requirements_of


def test_a_python_without_pip_or_ensurepip_is_told_what_to_install():
    fails_at_everything = Path(shutil.which("false"))
    with pytest.raises(SystemExit, match=r"neither pip nor ensurepip.*apt install python3-venv"):
        ensure_pip(fails_at_everything)


def test_no_framework_is_asked_for_without_the_pin_of_torch(monkeypatch, capsys):
    commands = []

    def failing_pip(command, **_):
        commands.append(" ".join(command))
        return subprocess.CompletedProcess(command, 1)

    monkeypatch.setattr(subprocess, "run", failing_pip)
    install(Path("python"), [], requirements_of(["torch", "frameworks"])[1])
    for name in "accelerate", "lightning", "torchdata":
        assert [" torch==" in command for command in commands if name in command] == [True, True]
    assert "Going on without lightning" in capsys.readouterr().err
