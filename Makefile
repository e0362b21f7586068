PI := target/debug/pi
DENO := target/tools/deno
DENY := target/tools/cargo-deny/bin/cargo-deny
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

.PHONY: demo test lint fuzz bench catalogue dist setup engine

# Runs an example project's extension in the sandbox. Needs no key and no model.
demo: engine
	cargo build --locked
	$(PI) image build
	scripts/demo $(PI)

test: setup
	cargo test --locked --no-run
	$(PI) image build
	cargo test --locked

lint: setup
	scripts/ready-linters
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	$(DENY) --locked check licenses bans
	$(CC) -fsyntax-only -Wall -Wextra -Werror sandbox-image/recipe/*.c
	$(DENO) fmt --check
	$(DENO) lint
	$(DENO) check sandbox-image/guest

# The fuzz tests, with TIMES as many cases as `make test` runs. SEED=number repeats a run.
fuzz: TIMES ?= 20
fuzz: SEED ?= $(shell date +%s)
fuzz: setup
	PICKET_FUZZ=$(TIMES) PICKET_FUZZ_SEED=$(SEED) cargo test --locked --test suite fuzz::

# Picket against upstream Pi. ONLY=word runs the rows whose names hold that word.
bench: setup
	cargo bench --locked --bench compare -- $(ONLY)

# Writes the built-in model catalogue from the release of Pi in tests/tools/pi.
catalogue:
	scripts/ready-tests
	$(DENO) run --no-config --allow-read scripts/catalogue.ts target/tools/pi/node_modules/@earendil-works/pi-ai > target/catalogue.jsonl
	mv target/catalogue.jsonl runner/models/data/catalogue.jsonl

# TARGETS=aarch64-unknown-linux-gnu adds an archive for another machine. It needs that target's standard library and C
# compiler.
dist:
	cargo build --locked --release
	scripts/package target/release/pi target/release/pi dist/picket-$(VERSION)-$$(rustc --print host-tuple)
	for target in $(TARGETS); do \
	  cargo build --locked --release --target $$target --config "target.$$target.linker='$$(echo $$target | sed s/-unknown//)-gcc'" \
	  && scripts/package target/release/pi target/$$target/release/pi dist/picket-$(VERSION)-$$target || exit; \
	done
	cd dist && shasum -a 256 picket-$(VERSION)-*.tar.gz > SHA256SUMS

setup: engine
	scripts/ready-tests

engine:
	scripts/ready-engine
