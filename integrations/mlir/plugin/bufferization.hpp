// Lets one-shot bufferization turn a sink of tensors into a sink of their buffers.
#pragma once

#include <mlir/IR/DialectRegistry.h>

namespace sluice::perf {

void registerSinkBufferization(mlir::DialectRegistry &registry);

} // namespace sluice::perf
