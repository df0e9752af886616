# The weight formats against the gguf package, and the SmolLM2 engine. Sourced by ./dev.
# shellcheck shell=bash

# <|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n
smollm_prompt=(1 4093 198 1780 314 260 3575 282 4649 47 2 198 1 520 9531 198)
# The capital of France is Paris.
smollm_answer=(504 3575 282 4649 314 7042 30)
smollm_program=$target/smollm/smollm

run_formats() { python3 tests/formats/check_formats.py "$release/libsluice.so" "$@"; }

# Lavapipe takes minutes to compile all of one type's kernels, so few types have them all here.
check_formats() {
    local first=(F32 F16 BF16 Q8_0 Q4_0 Q4_K Q5_K Q6_K MXFP4)
    use_python_tools
    build_release
    use_system_lavapipe
    run_formats --types Q4_K
    run_formats --one-shape --types "${first[@]}" --except Q4_K
    # Only conda-forge's lavapipe has cooperative matrices.
    use_validation
    validated run_formats --require-cooperative --one-shape --types Q4_K
    # NVIDIA's GPUs decode in another way and pack x.
    use_test_layer
    export SLUICE_TEST_LAYER=vendor=nvidia
    validated run_formats --require-cooperative --one-shape --types F16 Q4_K Q6_K MXFP4
    # Vulkan's least shared memory must have room for code tables. It has none for cooperative kernels.
    export SLUICE_TEST_LAYER=max_shared_memory=16K
    validated run_formats --one-shape --except "${first[@]}"
    validated python3 tests/formats/check_model.py "$release/sluice"
}

check_all_formats() {
    use_python_tools
    use_validation
    validated run_formats --require-cooperative --except F32 BF16
    use_test_layer
    # One binding spans a bank, so with two queues the heuristic takes copies into other slots for hazards.
    VK_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC=0 SLUICE_TEST_LAYER=vendor=nvidia \
        validated run_formats --require-cooperative
}

check_feed_forward_types() {
    use_validation
    use_test_layer
    validated run_rust_tests --test layered -- --ignored every_type
}

# With a folder of its own, since it may run beside `drivers`.
check_other_kernels() {
    local target=$target/other_kernels
    SLUICE_TEST_OTHER_KERNELS=1 check_drivers
}

# Runs the engine with the arguments $2..., and expects it to refuse them in one line that has $1.
expect_smollm_refusal() {
    local output status=0
    output=$("$smollm_program" "${@:2}" 2>&1) || status=$?
    [[ $status == 2 && $output == smollm:*"$1"* && $output != *$'\n'* ]] ||
        die "smollm ${*:2} gave status $status and '$output', not a line with '$1'"
}

expect_smollm_refusals() {
    local model=$1 damaged=$target/smollm/damaged.safetensors
    expect_smollm_refusal "at least one token id" "$model"
    expect_smollm_refusal "from 0 to 49151" "$model" 49152
    expect_smollm_refusal "no option --fast" --fast "$model" 1
    expect_smollm_refusal "--budget needs a value" "$model" 1 --budget
    expect_smollm_refusal "8192 positions" --tokens 8191 "$model" 1 2
    expect_smollm_refusal "is not a safetensors file" README.md 1
    head -c 1000 "$model" >"$damaged"
    expect_smollm_refusal "is cut off inside its header" "$damaged" 1
    head -c 100000 "$model" >"$damaged"
    expect_smollm_refusal "is cut off: model.embed_tokens.weight" "$damaged" 1
    LC_ALL=C sed -i '1s/\[49152,576\]/[576,49152]/' "$damaged"
    truncate --reference "$model" "$damaged"
    expect_smollm_refusal "is not BF16 in the shape" "$damaged" 1
}

# Runs the engine with the arguments $@, and keeps what it prints for expect_smollm_line.
run_smollm() { timeout 300 "$smollm_program" "$@" | tee "$smollm_program.log"; }

expect_smollm_line() { grep -qx "$1" "$smollm_program.log" || die "smollm did not print '$1'"; }

check_smollm() {
    local model=$demo_folder/model.safetensors
    fetch_demo_file model.safetensors || skip "it needs $demo_model, which could not be downloaded"
    build_release
    use_system_lavapipe
    make -s -C examples/smollm LIBRARY_DIR="$release" OUT="$target/smollm"
    expect_smollm_refusals "$model"

    # A pass has 7 matmuls in each of 30 layers, and one for the logits.
    local tokens=${#smollm_answer[@]}
    run_smollm --budget 32 --tokens "$tokens" --always-offload "$model" "${smollm_prompt[@]}"
    expect_smollm_line "Sluice ids: ${smollm_answer[*]}"
    expect_smollm_line "$((211 * tokens)) of $((211 * tokens)) matmuls ran on .*"

    # Left to Sluice, only the layers of a prompt of 32 are worth it: no logits, and no later token.
    run_smollm --tokens 2 "$model" "${smollm_prompt[@]}" "${smollm_prompt[@]}"
    expect_smollm_line "210 of 422 matmuls ran on .*"
}
