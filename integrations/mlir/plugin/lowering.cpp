#include "lowering.hpp"

#include "dialect.hpp"
#include "runtime_calls.hpp"
#include "sink.hpp"

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/Pass/Pass.h>

namespace sluice::perf {
using namespace mlir;
namespace {

// Unlike a dialect conversion, this needs no pattern for each operation that can carry a handle.
void replaceHandleTypes(ModuleOp module) {
    AttrTypeReplacer replacer;
    replacer.addReplacement(
        [](HandleType handle) -> Type { return IntegerType::get(handle.getContext(), 64); });
    replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
}

LogicalResult lowerOperation(Operation *op, SymbolTableCollection &tables) {
    if (auto sink = dyn_cast<SinkOp>(op)) {
        return lowerSink(sink);
    }
    return lowerToRuntimeCall(op, tables.getSymbolTable(op->getParentOfType<ModuleOp>()));
}

struct LoweringPass : PassWrapper<LoweringPass, OperationPass<ModuleOp>> {
    MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LoweringPass)

    StringRef getArgument() const override {
        return "convert-perf-to-llvm";
    }

    StringRef getDescription() const override {
        return "Lower the perf dialect to calls of libsluice_mlir_runtime";
    }

    void getDependentDialects(DialectRegistry &registry) const override {
        registry.insert<LLVM::LLVMDialect, memref::MemRefDialect>();
    }

    void runOnOperation() override {
        replaceHandleTypes(getOperation());
        SmallVector<Operation *> pending;
        getOperation().walk([&](Operation *op) {
            if (isa_and_present<PerfDialect>(op->getDialect())) {
                pending.push_back(op);
            }
        });
        SymbolTableCollection tables;
        for (Operation *op : pending) {
            if (failed(lowerOperation(op, tables))) {
                return signalPassFailure();
            }
        }
    }
};

} // namespace

void registerLoweringPass() {
    PassRegistration<LoweringPass>();
}

} // namespace sluice::perf
