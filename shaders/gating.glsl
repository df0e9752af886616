// What a feed-forward kernel is told about biases and the activation.

// It starts at this byte for the first slot. The type has the number of the C header, or 0 for no bias.
struct Bias { uint type, start; };

struct Gating {
    // The second is up's, where the first is the gate's.
    Bias first, second;
    // From one of a matrix's rows to its next: 2 if gate and up are interleaved.
    uint row_step;
    uint activation;
    float alpha, limit;
};

const uint F32 = 1, F16 = 2;
const uint GEGLU = 2, CLAMPED_SWIGLU = 3;
