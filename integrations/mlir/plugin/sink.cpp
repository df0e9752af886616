#include "sink.hpp"

#include "scratch.hpp"

#include <mlir/Conversion/LLVMCommon/TypeConverter.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/IR/BuiltinOps.h>

namespace sluice::perf {
using namespace mlir;
namespace {

// Empty assembly costs no instruction, yet may read whatever `address` leads to. For a memref's
// descriptor, that includes the elements.
void escape(ImplicitLocOpBuilder &builder, Value address) {
    builder.create<LLVM::InlineAsmOp>(TypeRange(), address, /*asm_string=*/"", "r,~{memory}",
                                      /*has_side_effects=*/true, /*is_align_stack=*/false,
                                      LLVM::AsmDialectAttr(), ArrayAttr());
}

} // namespace

FailureOr<Value> toLlvmValue(ImplicitLocOpBuilder &builder, Operation *user, Value value) {
    Type type = value.getType();
    if (isa<TensorType>(type)) {
        return user->emitOpError("still has a tensor; run one-shot-bufferize first");
    }
    if (auto memref = dyn_cast<MemRefType>(type); memref && !isStrided(memref)) {
        return user->emitOpError("has a memref whose layout is not strided");
    }
    Type stored = LLVMTypeConverter(user->getContext()).convertType(type);
    if (!stored) {
        return user->emitOpError("has a value of type ") << type << ", which LLVM cannot hold";
    }
    if (stored == type) {
        return value;
    }
    return builder.create<UnrealizedConversionCastOp>(stored, value).getResult(0);
}

LogicalResult sinkValues(ImplicitLocOpBuilder &builder, Operation *user, ValueRange values) {
    for (Value value : values) {
        FailureOr<Value> stored = toLlvmValue(builder, user, value);
        if (failed(stored)) {
            return failure();
        }
        withScratch(builder, stored->getType(), [&](Value address) {
            builder.create<LLVM::StoreOp>(*stored, address);
            escape(builder, address);
        });
    }
    return success();
}

LogicalResult lowerSink(SinkOp sink) {
    ImplicitLocOpBuilder builder(sink.getLoc(), sink);
    if (failed(sinkValues(builder, sink, sink.getValues()))) {
        return failure();
    }
    sink.erase();
    return success();
}

} // namespace sluice::perf
