PI := target/debug/pi
DENO := target/tools/deno
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ARCHIVE = picket-$(VERSION)-$(shell rustc --print host-tuple)

.PHONY: demo test lint bench catalogue dist setup engine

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
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	$(CC) -fsyntax-only -Wall -Wextra -Werror sandbox-image/recipe/*.c
	$(DENO) fmt --check
	$(DENO) lint
	$(DENO) check sandbox-image/guest

# Picket against upstream Pi. ONLY=word runs the rows whose names hold that word.
bench: setup
	cargo bench --locked --bench compare -- $(ONLY)

# Writes the built-in model catalogue from the release of Pi in tests/tools/pi.
catalogue:
	scripts/ready-tests
	$(DENO) run --no-config --allow-read scripts/catalogue.ts target/tools/pi/node_modules/@earendil-works/pi-ai > target/catalogue.jsonl
	mv target/catalogue.jsonl runner/models/data/catalogue.jsonl

dist:
	cargo build --locked --release
	scripts/package target/release/pi dist/$(ARCHIVE)

setup: engine
	scripts/ready-tests

engine:
	scripts/ready-engine
