# `make` builds Weft into build/prefix. Every target installs what it needs first, and says so.

PREFIX ?= /usr/local
# release, or dev for an unoptimised build
PROFILE ?= release
CARGO ?= cargo

target := $(abspath $(or $(CARGO_TARGET_DIR),target))
out := $(target)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
staged := $(CURDIR)/build/prefix

.PHONY: all compile install clean
.NOTPARALLEL:

all: compile
	ci/stage '$(out)' '$(staged)'

compile:
	@ci/setup build
	$(CARGO) build --profile $(PROFILE)

install: export destination = $(DESTDIR)$(PREFIX)
install: compile
	ci/stage '$(out)' "$$destination"

clean:
	rm -rf build '$(target)'
