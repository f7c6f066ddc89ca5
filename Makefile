.PHONY: help demo test lint bench

RELEASE = $(or $(CARGO_TARGET_DIR),target)/release

help:
	@echo 'make demo    add, log in, revoke and log in offline, through a private sshd'
	@echo 'make test    run every test; ARGS goes to `cargo test`'
	@echo 'make lint    rustfmt, clippy and shellcheck'
	@echo 'make bench   run the benchmarks on release builds; ARGS names some of them'

demo:
	cargo build --locked --workspace --bins
	tests/sshd.sh --with-client tests/demo.sh

test:
	tests/sshd.sh --with-client cargo test --locked --workspace --no-fail-fast $(ARGS)

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	{ git ls-files '*.sh'; git grep -nIE '^#!.*\b(ba|da)?sh\b' | sed -n 's/:1:#!.*//p'; } | sort -u | xargs shellcheck

# The helper is built alone, as `cargo install` builds it: with the others it would get their features.
bench:
	cargo build --locked --release -p keyvouch -p keyvouch-tests
	cargo build --locked --release -p keyvouch-helper
	KEYVOUCH_BIN_DIR=$(RELEASE) tests/sshd.sh --with-client $(RELEASE)/bench $(ARGS)

# Generated requests against the OpenAPI document. It installs schemathesis from PyPI under target/.
.PHONY: schemathesis
schemathesis:
	cargo build --locked --workspace --bins
	tests/schemathesis.sh $(ARGS)
