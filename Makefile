CARGO := cargo
BUILD := $(CARGO) build --locked --workspace
TEST := $(CARGO) test --locked --workspace
TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: demo test test-full test-upgrade test-package image package lint generate soak plant-bugs fuzz bench rust servers

# CI passes --all-targets, to reuse the build of `make test`. With --bins, features differ and Cargo builds again.
DEMO_TARGETS ?= --bins
demo: rust
	scripts/install mysql-8.4 postgres-18
	$(BUILD) $(DEMO_TARGETS)
	$(TARGET)/debug/demo

# The cluster tests get the debug programs, packed as `make image` packs the release ones, which spares a second build.
test: rust servers
	$(BUILD) --all-targets
	scripts/image $(TARGET)/debug $(TARGET)/image/debug.tar
	$(TEST) --doc
	$(TEST) --lib --bins --test structure
	TAILRACE_IMAGE=$${TAILRACE_IMAGE:-$(abspath $(TARGET))/image/debug.tar} $(TEST) --test suite

test-full:
	scripts/install spark
	TAILRACE_MATRIX=full $(MAKE) test

test-upgrade: rust servers
	$(BUILD) --all-targets
	release=$$(scripts/build-release) && TAILRACE_RELEASE=$$release $(TEST) --test suite -- upgrades::

test-package: rust
	scripts/install kubernetes mysql-8.4
	scripts/package --test

package: rust
	scripts/install kubernetes
	scripts/package

image: rust
	$(CARGO) build --locked --release --package tailrace --package tailrace-operator
	scripts/image $(TARGET)/release target/image/tailrace.tar

lint: rust
	scripts/install kubernetes shellcheck ruff
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- --deny warnings
	"$$(scripts/install --home)/shellcheck/bin/shellcheck" .ci/run scripts/* e2e/with-cluster
	"$$(scripts/install --home)/ruff/bin/ruff" check --quiet --no-cache e2e/peers
	"$$(scripts/install --home)/ruff/bin/mypy" --strict --cache-dir=/dev/null e2e/peers/clickhouse.py e2e/peers/iceberg_timing.py
	"$$(scripts/install --home)/kubernetes/bin/helm" lint --strict --quiet charts/tailrace
	scripts/check-chart
	scripts/plant-bugs --check

generate: rust
	scripts/install kubernetes
	scripts/generate

SEEDS ?= 10000
soak: rust
	TAILRACE_SEEDS=$(SEEDS) $(CARGO) test --locked --profile soak --package tailrace-engine --lib every_seed_keeps_the_invariants

plant-bugs: rust
	scripts/plant-bugs

SECONDS_EACH ?= 300
fuzz: rust
	scripts/fuzz $(SECONDS_EACH)

bench: rust image
	scripts/install mysql-8.0 mysql-8.4 postgres-18 minio kubernetes node sysbench debezium flink seatunnel iceberg-readers
	$(BUILD) --bins
	TAILRACE_BIN=$(abspath $(TARGET))/release/tailrace $(TARGET)/debug/bench $(BENCH)

rust:
	@scripts/install rust

servers:
	scripts/install mysql-8.0 mysql-8.4 mysql-9 mariadb mariadb-11.8 postgres-15 postgres-18 pgbouncer locales minio kubernetes node
	scripts/install kafka debezium clickhouse opensearch elasticsearch redis hbase mongodb iceberg-readers iceberg-catalog
