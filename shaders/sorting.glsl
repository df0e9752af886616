// A feed-forward block has a "choice" for each token and each of its ids. sort.comp gives each choice a line.

// The token of a line that is padding or belongs to another turn, and the line of a choice with a bad id.
const uint NONE = 0xffffffffu;

// What a choice with a bad id gives.
float not_a_number() { return uintBitsToFloat(0x7fc00000); }
