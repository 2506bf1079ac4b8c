"""Code that is linked against the driver is sped up, and no other use of its names is touched."""

import os
from pathlib import Path

import pytest
from preloading import SHARED, Outcome, compiled, launch, once, preload, routes_command

pytestmark = once

BOTH_WAYS = {"to": 1, "from": 1}
LAZY, NOW = "-Wl,-z,lazy", "-Wl,-z,relro,-z,now"


def taken(*command):
    return Outcome(launch(*command)).taken


@pytest.mark.parametrize(
    "options",
    [
        LAZY,
        NOW,
        "-fno-plt",
        "-DBY_ADDRESS",
        f"-fno-pie -no-pie {LAZY}",
        f"-fno-pie -no-pie -DBY_ADDRESS {LAZY}",
        f"-fno-pie -no-pie -DBY_ADDRESS {NOW}",
        "-DEARLY",
    ],
)
def test_a_program_is_taken_however_it_was_linked(options):
    route = [] if "EARLY" in options else ["linked"]
    assert taken(*routes_command(*options.split()), *route) == BOTH_WAYS


@pytest.mark.parametrize("route", ["dlsym", "default", "next", "lookup"])
@pytest.mark.parametrize("options", [LAZY, f"-fno-pie -no-pie -DBY_ADDRESS {LAZY}"])
def test_a_linked_program_may_also_look_the_functions_up(options, route):
    assert taken(*routes_command(*options.split()), route) == BOTH_WAYS


@pytest.mark.parametrize("options", [LAZY, NOW, "-DBY_ADDRESS"])
@pytest.mark.parametrize("flags", [os.RTLD_LAZY, os.RTLD_NOW, os.RTLD_LAZY | os.RTLD_DEEPBIND])
def test_a_plugin_is_taken_however_it_is_opened(options, flags):
    assert taken(*routes_command(options, opened_with=flags), "linked") == BOTH_WAYS


def test_a_plugins_constructor_is_taken():
    assert taken(*routes_command("-DEARLY", LAZY, opened_with=os.RTLD_LAZY)) == BOTH_WAYS


def test_a_library_that_a_plugin_needs_is_taken():
    opener, flags, library = routes_command(LAZY, opened_with=os.RTLD_LAZY)
    plugin = compiled("linked.c", "outer.so", *SHARED, library)
    assert taken(opener, flags, plugin, "linked") == BOTH_WAYS


def test_pages_that_the_loader_made_read_only_stay_so():
    *_, plugin = routes_command(NOW, opened_with=os.RTLD_NOW)

    def protections(preloads):
        lines = launch("cat", "/proc/self/maps", LD_PRELOAD=preloads).stdout.splitlines()
        return [line.split()[1:3] for line in lines if line.endswith(Path(plugin).name)]

    assert protections(f"{preload()}:{plugin}") == protections(plugin) != []


@pytest.mark.parametrize("arguments", [[], ["as another user"]])
def test_a_variable_may_have_a_drivers_name_and_a_local_driver_stays_local(arguments):
    loader = compiled("variables.c", "loader.so", *SHARED, "-DLOADER", NOW)
    user = compiled("variables.c", "user.so", *SHARED, "-DUSER", loader)
    result = launch(compiled("variables.c", "variables", user), *arguments)
    assert result.stdout.splitlines()[-4:] == ["code 1", "variable 1", "global 0", "weak 0"]
    assert "passed on 1 copy" in result.stderr
