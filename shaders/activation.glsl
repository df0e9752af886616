// The biases and the activation of a feed-forward block, for a kernel that has `w_words` and `gating`.

float bias_of(Bias bias, uint slot_at, uint row) {
    if (bias.type == 0) return 0;
    uint at = slot_at + bias.start + row * gating.row_step * (bias.type == F32 ? 4 : 2);
    uint bits = w_words[at / 4] >> at % 4 * 8;
    if (bias.type != F16) return uintBitsToFloat(bias.type == F32 ? bits : bits << 16);
    // A device may flush a subnormal value as it converts.
    if ((bits & 0x7c00) == 0) return float(bits & 0x3ff) * ((bits & 0x8000) == 0 ? 1.0 : -1.0) * (1.0 / 16777216);
    return unpackHalf2x16(bits).x;
}

// Precise, so that every kernel gives the same bits.
float activate(float gate, float up) {
    precise float argument = gate;
    // GELU's tanh form is a sigmoid of twice its argument.
    if (gating.activation == GEGLU) argument = gate * (1.5957691216 + 0.0713548163 * gate * gate);
    if (gating.activation == CLAMPED_SWIGLU) {
        // Comparisons keep a NaN, which `min` may drop.
        gate = gate > gating.limit ? gating.limit : gate;
        up = (abs(up) > gating.limit ? sign(up) * gating.limit : up) + 1;
        argument = gating.alpha * gate;
    }
    // Vulkan bounds a division's error only for divisors up to 2^126.
    precise float value = gate * (argument < -87 ? 0 : 1 / (1 + exp(-argument))) * up;
    return value;
}
