// Short-lived stack memory in lowered code.
#pragma once

#include <mlir/IR/ImplicitLocOpBuilder.h>

namespace sluice::perf {

// Calls `use` with the address of room for one `type`, valid in the code that `use` builds.
void withScratch(mlir::ImplicitLocOpBuilder &builder, mlir::Type type,
                 llvm::function_ref<void(mlir::Value)> use);

} // namespace sluice::perf
