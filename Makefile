LINT_VERSION := v2.15.0
APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5
TOOLS := $(shell go env GOCACHE)/lowtide-tools
LINT := $(TOOLS)/golangci-lint-$(LINT_VERSION)/golangci-lint
APIDIFF := $(TOOLS)/apidiff-$(APIDIFF_VERSION)/apidiff

MODULES := $(shell go list -m -f '{{.Dir}}')

# each runs a command in every module, without the workspace.
each = for module in $(MODULES); do (cd $$module && export GOWORK=off && $(1)) || exit 1; done

# PACKAGES narrows a run under the race detector or on another platform:
# make test-windows PACKAGES=./internal/vfs
# The default leaves out bench, whose contenders do not build everywhere.
PACKAGES := ./... ./examples/... ./raft_test/... ./test/...

# Every port that raft-boltdb builds for without cgo.
PORTS := android/arm64 darwin/amd64 darwin/arm64 dragonfly/amd64 illumos/amd64 solaris/amd64 \
	$(addprefix freebsd/,386 amd64 arm arm64) $(addprefix linux/,386 amd64 arm arm64 ppc64 ppc64le s390x) \
	$(addprefix netbsd/,386 amd64 arm arm64) $(addprefix openbsd/,386 amd64 arm arm64 ppc64) \
	$(addprefix windows/,386 amd64 arm64)
RARE_SYSTEMS := $(addsuffix /amd64,dragonfly illumos netbsd openbsd solaris)

.PHONY: test invariants race test-386 test-arm64 test-s390x test-windows test-portable check tidy cross cross-all lint promises suite suite-wrapped suite-hidden demo bench simulate clusters holdbacks crowd huge-snapshot fuzz ci

test: ## the tests of every module
	CGO_ENABLED=0 go test work
	CGO_ENABLED=0 go test -count 1 ./test/docs ./test/alerts # go's cache does not see changes in docs/

invariants: ## the simulators, with the checks of the numbered invariants compiled in
	go test $(SHORT) -tags invariants ./test/sim ./test/crowd ./raft_test/cluster

race: ## the short tests under the race detector
	CGO_ENABLED=1 go test -race -short $(PACKAGES)

test-386: ## the short tests as a 32-bit program
	GOARCH=386 go test -short $(PACKAGES)

test-arm64: QEMU := qemu-aarch64-static
test-s390x: QEMU := qemu-s390x-static
test-arm64 test-s390x: ## the short tests under Debian's qemu-user-static
	GOARCH=$(@:test-%=%) LOWTIDE_TEST_EMULATOR=$(QEMU) go test -short -vet=off -timeout 1h -exec $(QEMU) $(PACKAGES)

test-windows: ## the short tests under wine, which the first run installs; needs root on Debian
	.ci/wine cmd /c ver
	GOOS=windows LOWTIDE_TEST_EMULATOR=wine go test -short -vet=off -timeout 1h -exec "'$(CURDIR)/.ci/wine'" $(PACKAGES)

# Not the tests against bolt, whose flock does not meet these locks here.
test-portable: ## short tests with the locks and links of Solaris, on this system
	go test -short -tags portable ./test/store ./test/faults ./snapstore ./internal/storedir ./internal/vfs

check: ## each module builds and passes go vet by itself, and its go.mod is tidy
	$(call each,go mod tidy -diff && CGO_ENABLED=0 go build -o /dev/null ./... && CGO_ENABLED=0 go vet ./...)
	go vet ./.ci/programs/...

tidy: ## bring every go.mod up to date
	$(call each,go mod tidy)

cross: ## check types for each of the other systems
	go run ./.ci/programs/typecheck "$(PACKAGES)" linux/386 darwin/arm64 freebsd/amd64 windows/amd64 $(RARE_SYSTEMS)

cross-all: ## check types for every port, vet the common ones, and link the command for the rare systems
	go run ./.ci/programs/typecheck "$(PACKAGES)" $(PORTS)
	for platform in linux/arm64 darwin/arm64 freebsd/amd64 windows/amd64; do \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} go vet $(PACKAGES) || exit 1; \
	done
	for platform in $(RARE_SYSTEMS); do \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} go build -o /dev/null ./cmd/lowtide || exit 1; \
	done

lint: $(LINT)
	CGO_ENABLED=0 $(LINT) run $(addsuffix /...,$(MODULES)) ./.ci/programs/...

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

promises: $(APIDIFF) ## the API and the files of each release keep working
	.ci/promises $(APIDIFF)

$(APIDIFF):
	GOBIN=$(@D) go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)

suite: suite-wrapped suite-hidden ## hashicorp/raft's own tests on lowtide

suite-wrapped:
	go run ./raft_test/suite -transport

suite-hidden:
	go run ./raft_test/suite -hide-monotonic -shared-cleaner

demo: ## three nodes, load, a SIGKILL, and a check of every write
	go run ./examples/kv demo

bench: export CGO_ENABLED = 0
bench: ## the comparison with raft-boltdb, raft-wal and Pebble, written into docs/performance.md
	go run -C bench . -docs ../docs/performance.md -chart ../docs/performance.svg
	go run -C bench . -docs ../docs/performance.md -run cluster -flush-delay 2ms

simulate: ## a million crash states
	go run -tags invariants ./test/sim/simulate

crowd: ## crashes amid many goroutines, on 2,000 seeds
	go test -tags invariants ./test/crowd -v -run Amid -seeds 2000 -timeout 0

clusters: ## 2,000 random schedules on each kind of cluster; KINDS, SCHEDULES and TRACES (a directory) change that
	go test -C raft_test/cluster -tags invariants -run RandomClusters -timeout 1h \
		-kinds $(or $(KINDS),all) -schedules $(or $(SCHEDULES),2000) -traces '$(abspath $(TRACES))'

holdbacks: ## take each of the wrapper's precautions out in turn, and see a test fail
	go test ./raft_test/cluster -count 1 -v -run EveryHoldBack

huge-snapshot: ## 4 GiB through a snapshot, with memory capped; LAYOUT=plain or sealed needs 4 GiB of disk
	go test ./snapstore -v -count 1 -run FourGiB -huge $(or $(LAYOUT),both)

fuzz: ## every decoder, ten minutes each
	.ci/fuzz

ci:
	.ci/run
