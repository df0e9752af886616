// Lowers perf.sink to code that LLVM cannot see through.
#pragma once

#include "dialect.hpp"

namespace sluice::perf {

mlir::LogicalResult lowerSink(SinkOp sink);

} // namespace sluice::perf
