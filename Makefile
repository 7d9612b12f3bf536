# docs/development.md explains each target.

TAGS    := seccomp,runc_nocriu,netgo,osusergo
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X main.version=$(VERSION) -linkmode external -extldflags -static
GOBUILD := -tags $(TAGS) -trimpath -buildvcs=false
PKG     ?= ./...
PREFIX  ?= /usr/local
# The Landlock ABI of Linux 6.12, which the benchmarks stay within.
LANDLOCK ?= 6
# Only bash expands the tilde in PREFIX=~/.local.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))

# Tools and the VM images are large and slow to make, so all clones share them.
export CAGERUN_DEV_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cagerun-dev
export CGO_ENABLED := 1

.PHONY: build build-arm64 install dist dist-arm64 test-dist demo lint test test-real test-vm vm bench clean
.NOTPARALLEL:

build:
	@scripts/setup build
	go build $(GOBUILD) -ldflags '$(LDFLAGS)' -o bin/cagerun ./cmd/cagerun

build-arm64:
	@scripts/setup build arm64
	scripts/package/cross go build $(GOBUILD) -ldflags '$(LDFLAGS)' -o bin/cagerun-arm64 ./cmd/cagerun

# sudo's PATH seldom has Go, so "make && sudo make install" takes the binary as it is.
install: $(if $(and $(SUDO_USER),$(wildcard bin/cagerun)),,build)
	scripts/package/stage bin/cagerun '$(PREFIX)' '$(DESTDIR)$(PREFIX)'

dist: build
	@scripts/setup image
	scripts/package/dist tar npm deb rpm oci

dist-arm64: build build-arm64
	@scripts/setup image
	ARCH=arm64 BINARY=bin/cagerun-arm64 scripts/package/dist tar npm deb rpm oci

test-dist:
	@scripts/setup packages
	rm -rf dist
	$(MAKE) dist dist-arm64
	scripts/package/check

demo: build
	@scripts/setup demo
	@scripts/demo

# golangci-lint includes go vet. With the flags of the build, it compiles nothing again.
lint:
	@scripts/setup build lint
	GOFLAGS='-trimpath -buildvcs=false' scripts/golangci-lint run --build-tags $(TAGS),real $(PKG)
	shellcheck $$(grep -rlE '^#!/bin/sh' scripts .ci examples)
	flake8 --config python/setup.cfg python examples/verify-dont-trust
	MYPYPATH=python mypy --config-file python/setup.cfg python/cagerun python/tests examples/verify-dont-trust

# -count=1: Go's test cache sees neither the binary nor the machine. -parallel: many tests wait more than they work.
# --default-signal: under nohup or &, every cage would inherit an ignored SIGHUP or SIGINT, which tests send.
test: build lint
	@scripts/setup test
	PATH="$$PATH:$$CAGERUN_DEV_CACHE/ci-tools/bin" CAGERUN_TEST_BINARY=$(CURDIR)/bin/cagerun go run $(GOBUILD) ./scripts/tally \
		env --default-signal go test $(GOBUILD) -json -count=1 -vet=off -parallel $$((2 * $$(nproc))) -timeout 30m $(if $(RUN),-run '$(value RUN)') $(PKG)

test-real: build
	@scripts/setup real pods everyday
	@scripts/ci/kubernetes
	cd cmd/cagerun/e2e && CAGERUN_TEST_BINARY=$(CURDIR)/bin/cagerun \
		go test $(GOBUILD) -tags $(TAGS),real -v -timeout 90m -run 'TestReal(Projects|Agents|Framework|Commands|Manifests|Runner|Releases|UpdateChecks)/($(value RUN))'

test-vm: build $(if $(findstring arm64,$(or $(VM),arm64)),build-arm64)
	@scripts/setup vm test
	go run $(GOBUILD) ./scripts/tally -vm scripts/vm/test '$(VM)' '$(PART)' '$(value RUN)' $(GOBUILD) -tags $(TAGS),real

vm: $(if $(findstring arm64,$(VM)),build-arm64,build)
	@scripts/setup vm
	scripts/vm/run -m $(or $(VM),debian12) $(or $(SCRIPT),$(error name a shell script: make vm SCRIPT=FILE))

bench:
	@scripts/setup build bench
	go build $(GOBUILD) -ldflags '$(LDFLAGS) -X cagerun/rootfs.highestLandlock=$(LANDLOCK)' -o bin/cagerun-bench ./cmd/cagerun
	go run $(GOBUILD) ./scripts/bench -only '$(ONLY)' $(BENCHFLAGS)

clean:
	rm -rf bin dist
