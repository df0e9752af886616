// The loop through which the runtime calls a function of perf.bench.
#pragma once

#include "dialect.hpp"

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

namespace sluice::perf {

// Adds a `sluice_bench_fn` for `callee` to `symbols`. Its `user` points to the arguments, in a
// struct of the type `arguments`.
mlir::FailureOr<mlir::LLVM::LLVMFuncOp> createBenchLoop(BenchOp bench, mlir::StringRef callee,
                                                        mlir::Type arguments,
                                                        mlir::SymbolTable &symbols);

} // namespace sluice::perf
