#include "bench_loop.hpp"

#include "sink.hpp"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/IR/BuiltinOps.h>

namespace sluice::perf {
using namespace mlir;
namespace {

// The arguments are loaded anew for each call. After a sink they might have changed, so the
// compiler can neither fold the function's work nor hoist it out of the loop.
LogicalResult callOnce(ImplicitLocOpBuilder &builder, BenchOp bench, func::FuncOp callee,
                       Type arguments, Value address) {
    Value loaded = builder.create<LLVM::LoadOp>(arguments, address);
    SmallVector<Value> values;
    for (auto [index, type] : llvm::enumerate(bench.getValues().getTypes())) {
        Value value = builder.create<LLVM::ExtractValueOp>(loaded, static_cast<int64_t>(index));
        if (value.getType() != type) {
            value = builder.create<UnrealizedConversionCastOp>(type, value).getResult(0);
        }
        if (Type parameter = callee.getArgumentTypes()[index]; parameter != type) {
            value = builder.create<memref::CastOp>(parameter, value);
        }
        values.push_back(value);
    }
    SmallVector<Value> results(builder.create<func::CallOp>(callee, values).getResults());
    // Without a result, a sink is still needed, or the stores of all calls could merge into one.
    if (results.empty()) {
        results.push_back(address);
    }
    return sinkValues(builder, bench, results);
}

} // namespace

FailureOr<LLVM::LLVMFuncOp> createBenchLoop(BenchOp bench, StringRef callee, Type arguments,
                                            SymbolTable &symbols) {
    ImplicitLocOpBuilder builder(bench.getLoc(), bench.getContext());
    Type i32 = builder.getI32Type(), i64 = builder.getI64Type();
    auto type = LLVM::LLVMFunctionType::get(i32, {builder.getType<LLVM::LLVMPointerType>(), i64});
    auto loop = builder.create<LLVM::LLVMFuncOp>(("perf_bench_" + callee).str(), type,
                                                 LLVM::Linkage::Internal);
    // This renames the function if its name is taken.
    symbols.insert(loop);
    Block *entry = loop.addEntryBlock(builder);
    Block *head = loop.addBlock(), *body = loop.addBlock(), *end = loop.addBlock();
    Value left = head->addArgument(i64, bench.getLoc());

    builder.setInsertionPointToEnd(entry);
    Value zero = builder.create<LLVM::ConstantOp>(i64, 0);
    Value one = builder.create<LLVM::ConstantOp>(i64, 1);
    builder.create<LLVM::BrOp>(ValueRange(entry->getArgument(1)), head);

    builder.setInsertionPointToEnd(head);
    Value goesOn = builder.create<LLVM::ICmpOp>(LLVM::ICmpPredicate::ne, left, zero);
    builder.create<LLVM::CondBrOp>(goesOn, body, end);

    builder.setInsertionPointToEnd(body);
    auto function = symbols.lookup<func::FuncOp>(callee);
    if (failed(callOnce(builder, bench, function, arguments, entry->getArgument(0)))) {
        return failure();
    }
    Value next = builder.create<LLVM::SubOp>(left, one);
    builder.create<LLVM::BrOp>(ValueRange(next), head);

    builder.setInsertionPointToEnd(end);
    Value succeeded = builder.create<LLVM::ConstantOp>(i32, 0);
    builder.create<LLVM::ReturnOp>(succeeded);
    return loop;
}

} // namespace sluice::perf
