// Lets one-shot bufferization turn the tensors of perf.sink and perf.bench into their buffers.
#pragma once

#include <mlir/IR/DialectRegistry.h>

namespace sluice::perf {

void registerBufferization(mlir::DialectRegistry &registry);

} // namespace sluice::perf
