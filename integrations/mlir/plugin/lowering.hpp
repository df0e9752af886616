// The convert-perf-to-llvm pass.
#pragma once

namespace sluice::perf {

void registerLoweringPass();

} // namespace sluice::perf
