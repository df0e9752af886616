// Lowers perf.sink to code that LLVM cannot see through.
#pragma once

#include "dialect.hpp"

#include <mlir/IR/ImplicitLocOpBuilder.h>

namespace sluice::perf {

// `value` in a type that LLVM can store. An error is reported on `user`.
mlir::FailureOr<mlir::Value> toLlvmValue(mlir::ImplicitLocOpBuilder &builder, mlir::Operation *user,
                                         mlir::Value value);

mlir::LogicalResult sinkValues(mlir::ImplicitLocOpBuilder &builder, mlir::Operation *user,
                               mlir::ValueRange values);

mlir::LogicalResult lowerSink(SinkOp sink);

} // namespace sluice::perf
