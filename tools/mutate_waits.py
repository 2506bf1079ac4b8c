"""Switch off each wait for a stream or event in turn, and see that a test on sim then fails.

A copy of the project is built once, in build/mutants. A wait's *killer* is a test that passes with
it and fails without it. Killers are remembered in tests/data/wait_killers.json, and tried first.
For the waits that are left, one test file after another is run to see which of its tests reach
them, and those are tried. The exit status is 1 if a wait survives.
"""

import argparse
import contextlib
import functools
import json
import re
import subprocess
import sys

from wait_sites import CPP_HEADER, CPP_SWITCH, SOURCES, Site, by_lasting_name, with_switches
from wait_trials import BUILD, COPY, PACKAGE, ROOT, Outcome, prepare, run

KILLERS = ROOT / "tests" / "data" / "wait_killers.json"

# Test files that do not count: they are random, fail on a changed number of calls, or are slow and
# about something else.
IGNORED_FILES = re.compile(
    r"model|threads|parsers|failures|faults|sweep|bench|project/|cli/|preload|trainers|transformers"
)
# Source that pk_tests does not contain.
ONLY_UNDER_PYTHON = re.compile(r"pykernels/|csrc/(python|adapters)/")
# A new killer must fail this often in a row, so that luck in a race is unlikely to count.
FAILURES_NEEDED = 3
# A test that takes longer is taken to hang. That kills nothing, since load may cause it.
HANG_SECONDS = 120
# Waits that no test on sim can miss, each with the reason.
SPINS = "its loop would spin instead"
ON_A_CARD = "only torch's tensors on a GPU reach it, as in "
READ_ON_A_CARD = ON_A_CARD + "test_a_read_of_a_tensor_follows_torchs_current_stream"
LEFT_OUT = {
    "csrc/copy/order/background.cpp immortal<Runners>().wait(copy)": SPINS,
    "csrc/copy/order/background.cpp wait(*copy)": SPINS,
    "csrc/pool/backing/paged_backing.cpp wait_for_vacated() #2": SPINS,
    "csrc/copy/paths/upload.cpp last.done()": "the upload would only overlap nothing",
    "csrc/python/borrow.cpp reader.follow(stream.handle())": READ_ON_A_CARD,
    "csrc/python/quick_ends.cpp reader_.follow(stream_)": READ_ON_A_CARD,
    "csrc/python/tensors.cpp pk_stream_wait(stream, current, device)": READ_ON_A_CARD,
    "csrc/python/tensors.cpp follow_current_stream(device, stream)": READ_ON_A_CARD,
    "csrc/python/tensors.cpp follow_current_stream(device, stream.handle())": READ_ON_A_CARD,
    "pykernels/_interop/arrays.py _native.follow_torch(self._device, stream)": READ_ON_A_CARD,
    "pykernels/torch/_epochs.py current.wait_stream(home)": (
        ON_A_CARD + "test_a_batch_that_was_cast_in_one_stream_is_ready_in_the_one_that_takes_it"
    ),
    "pykernels/torch/_epochs.py tensor.record_stream(current)": (
        ON_A_CARD + "test_a_batch_is_not_reused_under_the_stream_that_took_it"
    ),
    "pykernels/torch/_moves.py torch.cuda.current_stream(target).synchronize()": (
        ON_A_CARD + "test_a_move_that_blocks_leaves_nothing_in_the_stream"
    ),
}


def copy_project() -> list[Site]:
    """Bring the copy up to date, touching only what has changed, and return all sites."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    paths = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    files = {path: (ROOT / path).read_bytes() for path in paths if (ROOT / path).is_file()}
    sites = []
    for path in sorted(filter(SOURCES.fullmatch, files)):
        text, found = with_switches(path, files[path].decode())
        files[path] = text.encode()
        sites += found
    files[CPP_HEADER] = CPP_SWITCH.encode()
    for old in COPY.glob("*/**/*"):
        path = str(old.relative_to(COPY))
        if old.is_file() and path not in files and not re.match(r"build/|.*\.pyc", path):
            old.unlink()
    for path, content in files.items():
        target = COPY / path
        if not target.exists() or target.read_bytes() != content:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
    return sites


def build() -> None:
    install = [sys.executable, "-P", "-m", "pip", "install", "--disable-pip-version-check", "-q"]
    options = ["--no-build-isolation", "--no-deps", "--upgrade", f"--target={PACKAGE}"]
    settings = ["cmake.define.PYKERNELS_TESTS=ON", "cmake.define.PYKERNELS_LTO=OFF"]
    options += [f"--config-settings={each}" for each in [*settings, f"build-dir={BUILD}"]]
    subprocess.run([*install, *options, "."], cwd=COPY, check=True)


def alone(test: str, off: str | None) -> Outcome:
    with contextlib.closing(run([test], off, HANG_SECONDS)) as outcomes:
        return next(outcomes, Outcome(test, None, 0, frozenset()))


@functools.cache
def with_every_wait(test: str) -> Outcome:
    return alone(test, None)


def kills(test: str, site: Site, times: int) -> bool:
    fails = (alone(test, site.name).passed is False for _ in range(times))
    return bool(with_every_wait(test).passed) and all(fails)


def find_killer(site: Site, survey: list[Outcome]) -> str | None:
    """Try the tests that reached the wait, the quickest first."""
    reaching = [each for each in survey if each.passed and site.name in each.reached]
    reaching.sort(key=lambda each: each.seconds)
    untried = [each.test for each in reaching]
    while untried:
        batch = untried.copy()
        del untried[0]  # even if it gives no outcome
        for outcome in run(batch, site.name, 10 + 5 * reaching[-1].seconds):
            untried = [test for test in untried if test != outcome.test]
            if outcome.passed is False and kills(outcome.test, site, FAILURES_NEEDED):
                return outcome.test
    return None


def promise(file: str, site: Site, killers: dict[str, str]) -> int:
    """Rate a test file by what it has killed in the site's file, and by the words of both paths."""
    if file.endswith(".cpp") and ONLY_UNDER_PYTHON.match(site.path):
        return 0
    near = any(name.startswith(site.path) and file in test for name, test in killers.items())
    shared = set(re.findall("[a-z]+", file)) & set(re.findall("[a-z]+", site.path))
    return 1 + 3 * near + len(shared)


def remember(killers: dict[str, str]) -> None:
    KILLERS.write_text(json.dumps(killers, indent=0, sort_keys=True) + "\n")


def try_out(survey: list[Outcome], left: dict[str, Site], killers: dict[str, str]) -> None:
    """Move the waits that these tests kill from `left` to `killers`."""
    for name, site in list(left.items()):
        if killer := find_killer(site, survey):
            report_kill(left.pop(name), killer)
            killers[name] = killer
            remember(killers)


def search(left: dict[str, Site], killers: dict[str, str], wanted: str) -> None:
    """Try out one test file after another, until no wait is left."""
    found = [*COPY.glob("tests/cpp/**/test_*.cpp"), *COPY.glob("tests/python/**/test_*.py")]
    paths = sorted(str(file.relative_to(COPY)) for file in found)
    files = [path for path in paths if re.search(wanted, path) and not IGNORED_FILES.search(path)]
    while left and files:
        best = {file: max(promise(file, site, killers) for site in left.values()) for file in files}
        file = max(files, key=best.__getitem__)
        if best[file] == 0:
            return
        files.remove(file)
        print(f"trying    {file}, for {len(left)} waits")
        survey = list(run([file], None, HANG_SECONDS))
        if not survey:
            print("          none of its tests ran")
        for outcome in survey:
            if not outcome.passed:
                print(f"          {outcome.test} fails anyway")
        try_out(survey, left, killers)


def report_kill(site: Site, killer: str) -> None:
    print(f"killed    {site.name}  {site.call}\n          by {killer}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the waits with one in their place or call")
    parser.add_argument("--tests", default="", metavar="REGEX", help="search only such test files")
    parser.add_argument("--list", action="store_true", help="only list the waits")
    arguments = parser.parse_args()

    every = by_lasting_name(copy_project())
    if gone := LEFT_OUT.keys() - every.keys():
        sys.exit(f"LEFT_OUT names waits that no longer exist: {sorted(gone)}")
    sites = {}
    for name, site in every.items():
        if not any(word in f"{site.name} {site.call}" for word in arguments.words or [""]):
            continue
        if reason := LEFT_OUT.get(name):
            print(f"left out  {site.name}  {site.call}: {reason}")
        else:
            sites[name] = site
    if not sites:
        sys.exit("No wait matches.")
    if arguments.list:
        print(*(f"{site.name}  {site.call}" for site in sites.values()), sep="\n")
        return

    build()
    prepare()
    killers: dict[str, str] = json.loads(KILLERS.read_text())
    left = {}
    for name, site in sites.items():
        if name in killers and kills(killers[name], site, 1):
            report_kill(site, killers[name])
        else:
            left[name] = site
    # A wait that was reworded or moved to another file tends to keep its killer.
    known = {
        test for name, test in killers.items() if left and (name in sites or name not in every)
    }
    for language in ("tests/cpp/", "tests/python/"):
        tests = sorted(test for test in known if test.startswith(language))
        try_out(list(map(with_every_wait, tests)), left, killers)
    search(left, killers, arguments.tests)
    remember({name: test for name, test in killers.items() if name in every.keys() - LEFT_OUT})
    for site in left.values():
        print(f"SURVIVED  {site.name}  {site.call}")
    print(f"{len(sites)} waits, {len(left)} survived")
    sys.exit(1 if left else 0)


if __name__ == "__main__":
    main()
