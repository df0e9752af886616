// Lowers every operation but perf.sink to a call of its function in sluice_mlir.h.
#pragma once

#include <mlir/IR/SymbolTable.h>

namespace sluice::perf {

// Handles must be i64 already. `symbols` is the table that holds `op`'s function.
mlir::LogicalResult lowerToRuntimeCall(mlir::Operation *op, mlir::SymbolTable &symbols);

} // namespace sluice::perf
