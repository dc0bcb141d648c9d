# Every target first installs what it needs, and says so.
#
#   make              build into build/prefix; PROFILE=dev leaves out optimisation
#   make install      the same into PREFIX, below DESTDIR
#   make dist         a tarball for glibc 2.28, a Debian package and a Spack recipe, in build/dist
#   make demo         latency, bandwidth and message rate on two ranks
#   make test         every test, with the long suites sampled
#   make test-full    every test, whole
#   make test-mpich   MPICH's own test suite; ONLY holds a pattern for the tests' paths
#   make test-dist    the tarball, the Debian package, the wheel and the crate, each outside the checkout
#   make test-aarch64 the kernel and ring tests for aarch64, under qemu-user
#   make test-mpi4py  all of mpi4py's tests: on 1 to 3 ranks, two fabrics and both ABIs, and on soft-RoCE
#   make lint         formatting and warnings in Rust, C and shell
#   make bench        Weft beside other MPI libraries; BENCH holds the driver's arguments
#   make bench-launch   start to exit on many ranks and on test hosts, beside the same libraries
#   make bench-scale    up to 4,096 ranks on 64 test hosts
#   make bench-fortran  what a call costs from Fortran, beside C

PREFIX ?= /usr/local
PROFILE ?= release
PEERS ?= build/peers
CARGO_FLAGS ?=

target := $(or $(CARGO_TARGET_DIR),target)
out := $(target)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))

.PHONY: all compile install demo bench bench-launch bench-scale bench-fortran test test-full test-mpich test-mpi4py outside lint clean
.PHONY: dist test-dist test-aarch64
.NOTPARALLEL:

all: compile
	ci/stage '$(out)' build/prefix

compile:
	@ci/setup build
	cargo build $(CARGO_FLAGS) --profile $(PROFILE)

install: export destination = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))
install: compile
	ci/stage '$(out)' "$$destination"

dist:
	@ci/setup build dist
	dist/portable build/portable build/portable/prefix
	rm -rf build/dist
	dist/pack build/portable/prefix build/dist

demo: all
	'$(out)/weft-bench' demo

bench: all
	@ci/setup bench rdma
	bench/install-peers.sh '$(PEERS)'
	'$(out)/weft-bench' --peers '$(PEERS)' $(BENCH)

bench-launch: all
	@ci/setup bench test
	bench/install-peers.sh '$(PEERS)'
	'$(out)/weft-bench' launch --peers '$(PEERS)' $(BENCH)

bench-scale: all
	@ci/setup test
	'$(out)/weft-bench' scale $(BENCH)

bench-fortran: all
	@ci/setup fortran
	build/prefix/bin/mpifort -O2 bench/fortran/calls.f90 -o build/fortran-calls
	build/fortran-calls

test: all outside
	@ci/setup test rdma
	cargo test $(CARGO_FLAGS) --workspace --no-fail-fast
	RUSTFLAGS='--cfg loom' cargo test $(CARGO_FLAGS) --target-dir '$(target)/loom' -p weft-fabrics --lib loom

test-full: export WEFT_TEST_FULL = 1
test-full: test

test-mpich: all
	@ci/setup fortran suite
	ci/mpich-suite build/mpich-suite build/prefix '$(ONLY)'

test-dist: all dist
	cargo test $(CARGO_FLAGS) -p weft-tests --test packages -- --ignored

test-aarch64:
	@ci/setup build aarch64
	ci/aarch64 build/aarch64

test-mpi4py: all
	@ci/setup rdma
	@ci/mpi4py build/outside/mpi4py build/prefix
	cargo test $(CARGO_FLAGS) -p weft-tests --test mpi4py -- --ignored --test-threads 1

outside:
	@ci/outside build/outside

lint: all
	@ci/setup lint
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --workspace --all-targets -- -D warnings
	ci/lint build/prefix

clean:
	rm -rf build/prefix '$(target)'
