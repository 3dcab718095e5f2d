# Every target installs what it needs into .venv; `make bench` has an environment of its own.
PYTHON ?= python3
BIN := .venv/bin
BENCH_BIN := .venv-bench/bin
TORCH := .tools/torch
SOURCES := $(shell find src python protos scripts Cargo.* build.rs -type f ! -name '*.pyc' ! -name '*.so')
BENCHES ?= codec examples messages install weights server streams servicers stubs client http plain bodies batching shared_memory peers processes triton_repository pipeline overload threads hops tune
FUZZ_SECONDS ?= 5
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard fuzz/fuzz_targets/*.rs)))
HOST = $(shell rustc --print host-tuple)

export ORT_DISABLE_TELEMETRY = 1

.PHONY: demo test test-wheel test-heavy test-torch test-arm cross fuzz docs lint bench bench-free-threading build wheel clean
.PRECIOUS: .venv/%.stamp

demo: build
	$(BIN)/python examples/demo.py

test: build .venv/test.stamp
	cargo test --locked
	$(BIN)/pytest

# The quick tests on an installed wheel, with another Python: `make test-wheel WITH=python3.13`.
test-wheel: wheel
	$(WITH) -m venv --clear target/venv
	target/venv/bin/pip install --quiet 'pip>=25.1'
	target/venv/bin/pip install --quiet --group test target/wheel/*.whl
	target/venv/bin/pytest

# Needs nginx, chromium, chromedriver, grpcurl, micromamba, python3.14 and python3.14t on PATH; .ci/run shows how to get them.
test-heavy: wheel .venv/heavy.stamp
	$(BIN)/pytest tests/heavy

# Needs micromamba on PATH.
test-torch: wheel $(TORCH)/ready.stamp
	$(TORCH)/bin/pip install --quiet --force-reinstall --no-deps target/wheel/*.whl
	$(TORCH)/bin/pytest tests/pytorch

# Needs a Rust with the aarch64 target, gcc-aarch64-linux-gnu and qemu-user; .ci/run shows how to get them.
test-arm: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER = aarch64-linux-gnu-gcc
test-arm: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER = qemu-aarch64 -L /usr/aarch64-linux-gnu
test-arm:
	cargo test --locked --lib --no-default-features --target aarch64-unknown-linux-gnu --target-dir target/arm -- wire:: tensor:: codec::

# Compiles the crate for macOS and Windows. Needs a Rust with both targets; .ci/run shows how to get one. Linking needs
# those systems' SDKs, so it stops before that, and skips the C code of ring and mimalloc.
cross: export PYO3_NO_PYTHON = 1
cross:
	for target in aarch64-apple-darwin x86_64-pc-windows-msvc; do \
		cargo rustc --locked --lib --crate-type rlib --features python --target $$target --target-dir target/cross \
			--config profile.dev.debug=false --config "target.$$target.mimalloc.rustc-link-lib=[]" \
			--config "target.$$target.ring_core_0_17_14_.rustc-link-lib=[]" -- -D warnings || exit; \
	done

# Each target under libFuzzer, with assertions on. Unlike `cargo fuzz`, this needs no nightly Rust, and has no sanitizer.
# Naming the target keeps the flags away from build scripts.
fuzz: export RUSTFLAGS = --cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
	$(addprefix -Cllvm-args=-sanitizer-coverage-,inline-8bit-counters pc-table trace-compares)
fuzz:
	cargo build --locked --manifest-path fuzz/Cargo.toml --features server --target $(HOST) --target-dir target/fuzz
	for name in $(FUZZ_TARGETS); do \
		mkdir -p fuzz/corpus/$$name fuzz/artifacts/$$name && echo "fuzzing $$name" && \
		target/fuzz/$(HOST)/debug/$$name fuzz/corpus/$$name -artifact_prefix=fuzz/artifacts/$$name/ -verbosity=0 \
			-max_total_time=$(FUZZ_SECONDS) $$(case $$name in *json) echo -dict=fuzz/json.dict; esac) || exit; \
	done

docs: build .venv/docs.stamp
	$(BIN)/mkdocs build --strict

lint: build .venv/test.stamp .venv/lint.stamp
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	PYO3_PYTHON=$(CURDIR)/$(BIN)/python cargo clippy --locked --all-targets --features python -- -D warnings
	PYO3_PYTHON=$(CURDIR)/$(BIN)/python cargo clippy --locked --all-targets --no-default-features --features python -- -D warnings
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --features server --target-dir target -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	for platform in linux darwin win32; do $(BIN)/mypy --platform $$platform --cache-dir .mypy_cache/$$platform || exit; done
	$(BIN)/python -m mypy.stubtest tensorwire._native

# Needs h2load and nghttpd on PATH (Debian: nghttp2-client and nghttp2-server).
bench: .venv-bench/wheel.stamp $(if $(filter pipeline soak,$(BENCHES)),$(TORCH)/ready.stamp)
	for bench in $(BENCHES); do $(BENCH_BIN)/python benches/run_$$bench.py || exit; done
	$(BENCH_BIN)/python benches/render.py

# Needs python3.14t on PATH.
bench-free-threading:
	python3.14t -m venv .venv-free-threaded
	.venv-free-threaded/bin/pip install --quiet .
	.venv-free-threaded/bin/python benches/run_free_threading.py

build: .venv/ready.stamp
	VIRTUAL_ENV=$(CURDIR)/.venv $(BIN)/maturin develop --release --locked

# Packs what `build` compiled.
wheel: build
	rm -rf target/wheel
	VIRTUAL_ENV=$(CURDIR)/.venv $(BIN)/maturin build --release --locked --interpreter $(CURDIR)/$(BIN)/python --out target/wheel

.venv/ready.stamp:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=25.1' 'maturin>=1.15,<2'
	touch $@

.venv/%.stamp: pyproject.toml | .venv/ready.stamp
	$(BIN)/pip install --quiet --group $*
	touch $@

# PyPI's torch would bring gigabytes of CUDA.
$(TORCH)/bin/python:
	micromamba create -q -y -p $(CURDIR)/$(TORCH) -c conda-forge python=3.11 pytorch-cpu 'torchvision=*=cpu*' 'pip>=25.1'

$(TORCH)/ready.stamp: pyproject.toml | $(TORCH)/bin/python
	$(TORCH)/bin/pip install --quiet --group torch
	touch $@

# tritonclient's gRPC extra holds protobuf below 7, and the peer deserves the newest upb.
.venv-bench/ready.stamp: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	$(BENCH_BIN)/pip install --quiet 'pip>=25.1'
	$(BENCH_BIN)/pip install --quiet --group bench
	touch $@

# The wheel as it is released. Needs the llvm-profdata that matches Rust: `rustup component add llvm-tools`.
.venv-bench/wheel.stamp: $(SOURCES) .venv-bench/ready.stamp | .venv/ready.stamp
	rm -rf target/pgo/dist
	$(BIN)/maturin build --pgo --release --locked --interpreter $(BIN)/python --target-dir $(CURDIR)/target/pgo --out target/pgo/dist
	$(BENCH_BIN)/pip install --quiet --force-reinstall --no-deps target/pgo/dist/*.whl
	touch $@

clean:
	rm -rf .venv .venv-bench .venv-free-threaded site .tools .peers dist target fuzz/target python/tensorwire/_native.*.so
