"""`pykernels run` becomes the command, and adds nothing but the preload library."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from adapters import attempt, build
from preloading import UP, Outcome, copier, launch, once, preload

from pykernels.cli import main
from pykernels.cli.common import system

pytestmark = once

RUN = sys.executable, "-P", "-m", "pykernels", "run"


def test_arguments_streams_and_the_status_are_the_programs():
    script = 'cat; printf "[%s]" "$@"; echo $$ >&2; exit 42'
    arguments = b"--report", b"--", b"", b"a b", b"caf\xe9", b"-h"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*RUN, "--", "sh", "-c", script, "sh", *arguments], **pipes) as process:
        out, err = process.communicate(b"input")
    assert out == b"input" + b"".join(b"[%s]" % argument for argument in arguments)
    assert (process.returncode, int(err)) == (42, process.pid)


def test_the_two_dashes_may_be_left_out():
    assert attempt(*RUN, "echo", "--report", "--", "x").stdout == "--report -- x\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ])
def test_a_signal_ends_the_program_as_it_would(number):
    assert attempt(*RUN, "sh", "-c", f"ulimit -c 0; kill -{number:d} $$").returncode == -number


@pytest.mark.parametrize("given", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_environment_gains_only_the_preload(given):
    given = given | {"PATH": os.environ["PATH"], "PYKERNELS_BACKEND": "nonsense"}
    lines = subprocess.check_output([*RUN, "env"], env=given, text=True).splitlines()
    assert dict(line.split("=", 1) for line in lines) == given | {"LD_PRELOAD": preload()}


def test_other_preloads_stay_and_a_nested_run_adds_nothing():
    result = attempt(*RUN, *RUN, "printenv", "LD_PRELOAD", LD_PRELOAD="libm.so.6 librt.so.1")
    assert result.stdout == f"{preload()}:libm.so.6:librt.so.1\n"


@pytest.mark.parametrize(
    ("program", "status"), [("no-such-program", 127), ("", 127), ("/", 126), (__file__, 126)]
)
def test_a_program_that_cannot_run_gets_the_shells_status(program, status):
    result = attempt(*RUN, "--", program)
    assert result.returncode == status
    assert result.stderr.startswith(f"pykernels: error: cannot run '{program}'")


def test_no_program_is_a_usage_error():
    result = attempt(*RUN, "--report", "--")
    assert (result.returncode, "a program is needed" in result.stderr) == (2, True)


def test_a_script_needs_no_first_line(tmp_path):
    script = tmp_path / "script"
    script.write_text("echo $1")
    script.chmod(0o755)
    assert attempt(*RUN, script, "word").stdout == "word\n"


def test_children_inherit_it_and_only_those_that_copy_report():
    script = f"/bin/true; {copier('handle')} handle {UP}; /bin/true"
    result = launch(*RUN, "--report", "sh", "-c", script, LD_PRELOAD=None, PYKERNELS_REPORT=None)
    assert Outcome(result).taken == {"to": 1}
    assert "true" not in result.stderr


def test_the_report_names_a_static_program(tmp_path):
    source = tmp_path / "main.c"
    source.write_text("int main(void) { return 0; }")
    program = build("cc", source, tmp_path / "static", "-static")
    assert "is linked statically" in attempt(*RUN, "--report", program).stderr
    assert attempt(*RUN, program).stderr == ""


def test_config_prints_the_path(capsys):
    assert main(["config", "--preload"]) == 0
    assert capsys.readouterr().out == f"{preload()}\n"


@pytest.fixture(params=["my apps", "a:b", "$LIB"])
def odd_install(request, tmp_path, monkeypatch):
    folder = tmp_path / request.param
    folder.symlink_to(Path(preload()).parents[1])
    monkeypatch.setattr(system, "installed_path", lambda name: folder / name)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return folder


def test_a_path_that_the_loader_would_split_gets_a_link(odd_install, capsys):
    assert [main(["config", "--preload"]) for _ in range(2)] == [0, 0]
    (link,) = set(capsys.readouterr().out.splitlines())
    result = launch(copier("handle"), "handle", UP, LD_PRELOAD=link)
    assert Outcome(result).taken == {"to": 1}


def test_no_link_is_made_where_others_can_write(odd_install, tmp_path, capsys):
    shared = tmp_path / f"pykernels-{os.getuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    assert main(["config", "--preload"]) == 5
    assert "Set TMPDIR" in capsys.readouterr().err
    assert list(shared.iterdir()) == []
