# make test    the C++ and Python tests; ARGS goes to pytest, and BACKENDS="cpu sim cuda" chooses
# make quick   the library's and the package's, on sim alone, in about two minutes
# make docs    the manual as a site, in build/docs
# make wheel   a manylinux wheel and a source archive, in DIST
# make soak    the random test, for DURATION seconds on each backend; SANITIZE may be asan or tsan
# make mutants removes each stream wait in turn, to see that a test notices; ARGS goes to the tool
# make bench   every benchmark; ARGS goes to `python -m benchmarks`
# make         only builds the package, and installs it in the local venv
# make develop the same as an editable install, with the linters and pre-commit
# make ptx     compiles the kernels again, after a change in csrc/kernels
# make abi     records additions to what is public in tests/data/abi.txt
# make clean   removes the build, and keeps the venv

PYTHON ?= python3
VENV ?= .venv
BUILD ?= build/release
DURATION ?= 120
DIST ?= dist

# -P keeps the checkout's pykernels/ from shadowing the installed package.
python := $(VENV)/bin/python -P
# Folders are listed too, so that removing a file also counts as a change.
sources = $(shell find $(1) -name __pycache__ -prune -o -print)

pip_install = $(python) -m pip install --disable-pip-version-check --no-build-isolation --no-deps -q \
	--config-settings=build-dir=$(BUILD) --config-settings=cmake.define.PYKERNELS_TESTS=$(1)

# The stamp bears the time of the start, so that an edit made during the build is not missed.
define install
@echo "Building pykernels in $(BUILD)" >&2
@mkdir -p $(BUILD) && touch $@.new
@$(call pip_install,$(1)) .
@mv $@.new $@
endef

# Runs a command on each of BACKENDS, or else on cpu, sim and any GPU. A failure stops no other.
define on_each_backend
@set -e; failed=; status=0; backends='$(BACKENDS)'; \
if [ -z "$$backends" ]; then \
  found=$$(PYKERNELS_BACKEND=auto $(python) -c 'import pykernels; print(pykernels.backend())'); \
  backends="cpu sim $${found#cpu}"; \
fi; \
for backend in $$backends; do ( \
  echo "==== Testing on $$backend"; \
  export PYKERNELS_BACKEND=$$backend; \
  if [ $$backend = sim ]; then \
    export LD_LIBRARY_PATH="$(abspath $(BUILD))/sim$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"; \
  fi; \
  $(1) \
) || failed="$$failed $$backend"; done; \
if [ -n "$$failed" ]; then echo "Tests failed on:$$failed" >&2; exit 1; fi
endef

.PHONY: all develop test quick docs wheel soak mutants bench ptx abi clean venv
.NOTPARALLEL:

all: $(BUILD)/package.stamp

# The stamps stand for an ordinary install, which this replaces.
develop: needs := test lint hooks
develop: venv
	@echo "Building pykernels in $(BUILD)" >&2
	@rm -f $(BUILD)/*.stamp
	@$(call pip_install,OFF) --editable .

test: needs := cuda interop plot test torch frameworks
test: $(BUILD)/tests.stamp
	$(call on_each_backend,$(BUILD)/pk_tests || status=1; $(python) -m pytest -q $(ARGS) && exit $$status)

# The two halves run side by side. The first one's output comes last, and only its failures.
quick: needs := cuda interop plot test torch frameworks
quick: override BACKENDS := sim
quick: quick_folders := buffer copy core files integrations interop memory pkt upload
quick: $(BUILD)/tests.stamp
	$(call on_each_backend,$(BUILD)/pk_tests >$(BUILD)/quick.log & \
	  $(python) -m pytest -q -r fE $(addprefix tests/python/,$(quick_folders)) $(ARGS) || status=1; \
	  wait $$! || status=1; grep -Ev '\.\.\. (ok|SKIP)' $(BUILD)/quick.log; exit $$status)

docs: needs := docs interop torch
docs: $(BUILD)/package.stamp
	@PYKERNELS_BACKEND=cpu $(python) -m sphinx -q -E -W --keep-going docs build/docs
	@echo "The manual is in build/docs/index.html"

wheel: needs := wheel
wheel: venv
	@$(python) tools/make_wheel.py build/toolchain $(DIST)

soak: export PK_TEST_SECONDS = $(DURATION)
ifdef SANITIZE
soak:
	@TESTS=model. BACKENDS='$(BACKENDS)' VENV='$(VENV)' PYTHON='$(PYTHON)' .ci/run $(SANITIZE)
else
soak: $(BUILD)/tests.stamp
	$(call on_each_backend,$(BUILD)/pk_tests model.)
endif

mutants: needs := test
mutants: venv
	@PATH="$(abspath $(VENV))/bin:$$PATH" $(VENV)/bin/python tools/mutate_waits.py $(ARGS)

bench: needs := cuda plot
bench: $(BUILD)/package.stamp
	@$(VENV)/bin/python -m benchmarks $(ARGS)

ptx: needs := ptx
ptx: venv
	@$(python) tools/make_ptx.py $(ARGS)

abi: $(BUILD)/package.stamp
	@$(VENV)/bin/python tools/make_abi.py $(ARGS)

clean:
	rm -rf build

venv:
	@$(PYTHON) tools/make_venv.py $(VENV) $(needs)

$(VENV)/pyvenv.cfg: | venv ;

package_inputs := $(call sources,csrc cmake pykernels) CMakeLists.txt pyproject.toml
test_inputs := $(call sources,tests/cpp tests/sim) tests/CMakeLists.txt

# Both stamps stand for one CMake build, so they share its objects.
$(BUILD)/package.stamp: $(package_inputs) $(VENV)/pyvenv.cfg
	$(call install,OFF)

$(BUILD)/tests.stamp: $(package_inputs) $(test_inputs) $(VENV)/pyvenv.cfg
	$(call install,ON)
	@touch -r $@ $(BUILD)/package.stamp
