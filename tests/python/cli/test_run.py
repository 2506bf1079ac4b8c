"""`pykernels run` becomes the command, and adds nothing but the preload library."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from adapters import attempt, build
from preloading import UP, Outcome, copier, launch, once, preload
from toolchains import require_programs

from pykernels.cli import main
from pykernels.cli.common import installation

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


@pytest.mark.parametrize("command", [["-m", "pykernels"], [shutil.which("pykernels")]])
def test_it_starts_without_numpy_or_the_library(command):
    result = attempt(sys.executable, "-P", "-X", "importtime", *command, "run", "--", "true")
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "pykernels.cli.run" in loaded) == (0, True)
    assert not loaded & {"numpy", "pykernels._cffi", "pykernels._native"}


def test_a_script_of_the_users_that_is_told_to_run_gets_the_whole_package(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("import pykernels; print(pykernels.zeros.__name__)")
    assert attempt(sys.executable, script, "run", "pykernels", "run").stdout == "zeros\n"


def test_the_two_dashes_may_be_left_out():
    assert attempt(*RUN, "echo", "--report", "--", "x").stdout == "--report -- x\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ])
def test_a_signal_ends_the_program_as_it_would(number):
    assert attempt(*RUN, "sh", "-c", f"ulimit -c 0; kill -{number:d} $$").returncode == -number


@pytest.mark.parametrize("given", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_environment_gains_only_the_preload(given):
    given = given | {"PATH": os.environ["PATH"], "PYKERNELS_BACKEND": "nonsense"}
    given["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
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
    script.write_bytes(b"echo $1; exit\n\0 an archive may follow")
    script.chmod(0o755)
    assert attempt(*RUN, script, "word").stdout == "word\n"


def for_another_machine():
    elf = bytearray(Path("/bin/true").read_bytes())
    elf[18:20] = b"\xfe\xff"  # e_machine, with a value that no emulator is registered for
    return elf


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (for_another_machine(), "Exec format error"),
        (b"\xcf\xfa\xed\xfe\x0c\0\0\1\necho read as a script", "Exec format error"),
        (b"#!/no/such/interpreter\n", "the interpreter or loader that it names is missing"),
    ],
    ids=["another machine", "another system", "no interpreter"],
)
def test_a_program_that_is_found_but_cannot_run_here_gets_126(contents, cause, tmp_path):
    program = tmp_path / "program"
    program.write_bytes(contents)
    program.chmod(0o755)
    result = attempt(*RUN, program)
    assert (result.returncode, result.stdout) == (126, "")
    assert result.stderr == f"pykernels: error: cannot run '{program}': {cause}.\n"


def test_an_asan_program_with_its_own_default_options_starts(tmp_path):
    source = tmp_path / "main.c"
    source.write_text(
        'const char* __asan_default_options(void) { return "protect_shadow_gap=0"; }\n'
        "int main(void) { return 42; }\n"
    )
    program = build("cc", source, tmp_path / "main", "-fsanitize=address")
    # Older runtimes crash at start-up under a recent kernel's address randomization.
    result = attempt(*RUN, "setarch", "-R", program)
    assert (result.returncode, result.stderr) == (42, "")


def test_children_inherit_it_and_only_those_that_copy_report():
    script = f"/bin/true; {copier('handle')} handle {UP}; /bin/true"
    result = launch(*RUN, "--report", "sh", "-c", script, LD_PRELOAD=None, PYKERNELS_REPORT=None)
    assert Outcome(result).taken == {"to": 1}
    assert "true" not in result.stderr


def test_an_observed_run_reports_and_takes_nothing():
    command = *RUN, "--observe", "--", copier("handle"), "handle", UP
    outcome = Outcome(launch(*command, LD_PRELOAD=None, PYKERNELS_REPORT=None))
    assert (outcome.taken, outcome.calls) == ({}, {"copies, passed on": 1})


@pytest.mark.parametrize(
    ("compiler", "obstacle"), [("cc -static", "is linked statically"), ("musl-gcc", "uses musl")]
)
def test_a_program_that_we_cannot_enter_runs_and_the_report_says_why(compiler, obstacle, tmp_path):
    compiler, *options = compiler.split()
    require_programs(compiler)
    source = tmp_path / "main.c"
    source.write_text("int main(void) { return 42; }")
    program = build(compiler, source, tmp_path / "program", *options)
    assert obstacle in attempt(*RUN, "--report", program).stderr
    result = attempt(*RUN, program)
    assert (result.returncode, result.stderr) == (42, "")


def test_config_prints_the_path(capsys):
    assert main(["config", "--preload"]) == 0
    assert capsys.readouterr().out == f"{preload()}\n"


@pytest.fixture(params=["my apps", "a:b", "$LIB"])
def odd_install(request, tmp_path, monkeypatch):
    folder = tmp_path / request.param
    folder.symlink_to(Path(preload()).parents[1])
    monkeypatch.setattr(installation, "installed_path", lambda name: folder / name)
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
