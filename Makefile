# docs/development.md explains each target.

TAGS    := seccomp,runc_nocriu,netgo,osusergo
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X main.version=$(VERSION) -linkmode external -extldflags -static
GOBUILD := -tags $(TAGS) -trimpath -buildvcs=false
PKG     ?= ./...

# Tools and the VM image are large and slow to make, so all clones share them.
export CAGERUN_DEV_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cagerun-dev
export CGO_ENABLED := 1

.PHONY: build demo lint test test-vm vm bench clean
.NOTPARALLEL:

build:
	@scripts/setup build
	go build $(GOBUILD) -ldflags '$(LDFLAGS)' -o bin/cagerun ./cmd/cagerun

demo: build
	@scripts/setup demo
	@scripts/demo

lint:
	@scripts/setup build lint
	go vet $(GOBUILD) $(PKG)
	scripts/golangci-lint run --build-tags $(TAGS) $(PKG)
	shellcheck $$(grep -rlE '^#!/bin/sh' scripts .ci)

# -count=1: Go's test cache sees neither the binary nor the machine.
test: build lint
	@scripts/setup test
	CAGERUN_TEST_BINARY=$(CURDIR)/bin/cagerun go run $(GOBUILD) ./scripts/tally \
		go test $(GOBUILD) -json -count=1 -vet=off -timeout 30m $(if $(RUN),-run '$(value RUN)') $(PKG)

test-vm: build
	@scripts/setup vm
	go test $(GOBUILD) -c -o bin/e2e.test ./cmd/cagerun/e2e
	go run $(GOBUILD) ./scripts/tally -vm scripts/vm/test '$(or $(value RUN),^TestLimit)'

vm: build
	@scripts/setup vm
	scripts/vm/run $(or $(SCRIPT),$(error name a shell script: make vm SCRIPT=FILE))

bench: build
	@scripts/setup bench
	go run $(GOBUILD) ./scripts/bench -only '$(ONLY)' $(BENCHFLAGS)

clean:
	rm -rf bin
