.PHONY: help demo screenshots test test-all lint lint-rust lint-other bench bench-page

RELEASE = $(or $(CARGO_TARGET_DIR),target)/release
DEBUG = $(or $(CARGO_TARGET_DIR),target)/debug
ASSETS = keyservice/web/src/console/assets

# The tests spend much of their time waiting, so more of them run at once than there are cores.
export NEXTEST_TEST_THREADS ?= $(shell echo $$((3 * $$(nproc) + 1)))

help:
	@echo 'make demo    add, log in, revoke and log in offline, through a private sshd; ARGS=browse stays up for the console'
	@echo 'make test    run the tests; ARGS goes to `cargo nextest run`'
	@echo 'make test-all    the same, with their repeats and the longest ones, which CI leaves out'
	@echo 'make lint    rustfmt, clippy, shellcheck, ansible-lint, Ruff, Biome and tsc'
	@echo 'make screenshots    of every page of the console, in target/screenshots; ARGS names some of them'
	@echo 'make bench   run the benchmarks, and renew docs/internals/performance.md; ARGS names some of them'
	@echo 'make dist    build the packages, in target/dist; BIN_DIR names programs that are built already'
	@echo 'make test-packages    as root: install those, and boot machines; ARGS names some of the tests'
	@echo 'make test-install     `cargo install` the last commit outside the checkout, and run the demo with that'

demo:
	cargo build --locked --workspace --bins
	tests/sshd.sh --with-client tests/demo.sh $(ARGS)

screenshots:
	KEYVOUCH_SCREENSHOTS='$(ARGS)' cargo test --locked --workspace --test e2e -- --ignored take_screenshots

# Each test is a process, so the programs are built here once, and not by each test. nextest hides
# what a passing test prints, so those that are skipped note that in a file.
test: export KEYVOUCH_IS_BUILT = yes
test: export KEYVOUCH_SKIPPED = $(abspath $(DEBUG))/skipped
test:
	cargo build --locked --workspace --bins
	@: >"$$KEYVOUCH_SKIPPED"
	tests/sshd.sh --with-client cargo nextest run --locked --workspace $(ARGS)
	@cat "$$KEYVOUCH_SKIPPED"

test-all:
	$(MAKE) test ARGS='--ignore-default-filter $(ARGS)'

lint: lint-rust lint-other

lint-rust:
	cargo fmt --all --check
	@# The variable skips building libFuzzer, which a check does not link.
	CUSTOM_LIBFUZZER_PATH=/dev/null/libfuzzer.a cargo clippy --locked --workspace \
		--lib --bins --tests --examples --features keyvouch-fuzz/targets -- -D warnings

lint-other:
	{ git ls-files '*.sh'; git grep -nIE '^#!.*\b(ba|da)?sh\b' | sed -n 's/:1:#!.*//p'; } | sort -u | xargs shellcheck
	npx --yes @biomejs/biome@2.6.11 lint --error-on-warnings --skip style/noDescendingSpecificity $(ASSETS)/*.js $(ASSETS)/*.css tests/*.mjs
	npx --yes -p typescript@7.1.2 tsc --noEmit --allowJs --checkJs --strict --target es2022 $(ASSETS)/*.js
	tests/platforms/tools.sh ansible webhooks
	target/platforms/webhooks/bin/ruff check --quiet --no-cache tests/*.py
	PATH="$$PWD/target/platforms/ansible/bin:$$PATH" \
		ansible-lint -q --offline --strict --profile production sshd-config/ansible/roles/keyvouch

# The helper is measured as `cargo install` builds it, and then as it is packaged.
bench:
	cargo build --locked --release -p keyvouch -p keyvouch-tests
	cargo build --locked --release -p keyvouch-helper --bin keyvouch-helper
	cp $(RELEASE)/keyvouch-helper $(RELEASE)/keyvouch-helper-dynamic
	$(MAKE) release-helper
	KEYVOUCH_BIN_DIR=$(RELEASE) tests/sshd.sh --with-client tests/peers/run.sh with \
		$(RELEASE)/bench --into docs/internals $(ARGS)

bench-page:
	cargo build --locked --workspace --bins
	$(DEBUG)/bench --render docs/internals

# Generated requests against the OpenAPI document. It installs schemathesis from PyPI under target/.
.PHONY: schemathesis
schemathesis:
	cargo build --locked --workspace --bins
	tests/schemathesis.sh $(ARGS)

.PHONY: release release-helper dist test-packages
release: release-helper
	cargo build --locked --release -p keyvouch

# The node's programs are built alone: with the service they would get the service's features. They are
# static, so that they run on every distribution and start without the dynamic loader.
STATIC = cargo rustc --locked --release --config helper/release.toml -p keyvouch-helper --bin $(1) -- \
	-C target-feature=+crt-static $(PACK_RELOCATIONS)
# This makes them smaller, but a glibc before 2.36 would link and then crash.
PACK_RELOCATIONS = $(if $(shell getconf GNU_LIBC_VERSION | awk -F. '$$2 >= 36'),-C link-arg=-zpack-relative-relocs)
release-helper:
	$(call STATIC,keyvouch-helper)
	$(call STATIC,keyvouch-node)

# These two take the programs in BIN_DIR, or else build them.
PROGRAMS = $(abspath $(or $(BIN_DIR),$(RELEASE)))
DIST = $(abspath $(RELEASE)/../dist)

dist: $(if $(BIN_DIR),,release)
	rm -rf '$(DIST)'
	packaging/dist.sh '$(PROGRAMS)' '$(DIST)'

test-packages: export KEYVOUCH_ROOT ?= $(abspath $(RELEASE)/../root)
# A debug build will do for most of these tests; the others say so.
test-packages: export DYNAMIC = yes
test-packages: dist
	tests/root.sh "$$KEYVOUCH_ROOT"
	rm -rf '$(DIST)-next'
	REVISION=$(or $(REVISION),1).1 packaging/dist.sh '$(PROGRAMS)' '$(DIST)-next'
	KEYVOUCH_RELEASED_DIST=$$(tests/released.sh) && export KEYVOUCH_RELEASED_DIST && \
	KEYVOUCH_BIN_DIR='$(PROGRAMS)' KEYVOUCH_DIST='$(DIST)' KEYVOUCH_NEXT_DIST='$(DIST)-next' \
		tests/sshd.sh --with-client cargo test --locked --workspace --test e2e -- \
		--ignored $(or $(ARGS),accounts:: first_boot:: packages:: platforms::)

# ARGS goes to `cargo install`; `--debug` is quicker.
.PHONY: test-install
test-install:
	set -e; commit=$$(git rev-parse HEAD); root=$$(mktemp -d); trap 'rm -rf "$$root"' EXIT; \
	for package in keyvouch keyvouch-helper; do \
		(cd "$$root" && AWS_LC_SYS_NO_JITTER_ENTROPY=1 cargo install --locked --root . $(ARGS) \
			--git 'file://$(CURDIR)' --rev "$$commit" $$package); \
	done; \
	KEYVOUCH_BIN_DIR=$$root/bin tests/sshd.sh --with-client tests/demo.sh
