#!/bin/bash
# Runs the unit tests, and the black-box tests that compare with PyTorch, under qemu.
# scripts/test-packages runs this in the folder where it has cross-compiled the package.
set -euo pipefail
export CK_TIMEOUT_MULTIPLIER=30 PYTHONDONTWRITEBYTECODE=1

make --silent -j "$JOBS" check-programs

# The black-box tests start their programs from BUILD_DIR.
export BUILD_DIR=/emulated
mkdir -p $BUILD_DIR
for program in syzencoder syzencoderd; do
    printf '#!/bin/sh\nexec qemu-aarch64 %s "$@"\n' "$PWD/$program" >$BUILD_DIR/$program
    chmod +x $BUILD_DIR/$program
done

# compare NAMES [TEST]...
# Emulated arithmetic is slow, so of attribution and training it takes only the tests that are given.
compare() {
    python3 -m pytest -q -k "$1" /src/tests/blackbox/test_{classify,embed,evaluate,mini,scout}.py \
        "${@:2}"
}

# As in Graviton 2 and Ampere Altra, which have only NEON.
export QEMU_CPU=neoverse-n1
# shellcheck disable=SC2016 # for make
make --silent -j "$JOBS" check VERBOSE=1 'TESTS=$(UNIT_TESTS)'
compare 'pytorch or captum or int8_is_close or bf16_is_refused_without' \
    '/src/tests/blackbox/test_attribute.py::test_a_tight_tolerance_gives_captums_scores[stage1]' \
    '/src/tests/blackbox/test_finetune.py::test_twenty_steps_agree_with_pytorch[2]'

# As in Graviton 3. With SVE, oneDNN 3 chooses other kernels, which "flags3" asks for.
export QEMU_CPU=max,sve256=on
make --silent check VERBOSE=1 TESTS=tests/unit/kernels
compare '(vectors_are_pytorchs or int8_is_close_and) and flags3 or bf16_is_refused_without'
