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

LogicalResult lowerSink(SinkOp sink) {
    ImplicitLocOpBuilder builder(sink.getLoc(), sink);
    LLVMTypeConverter converter(sink.getContext());
    for (Value value : sink.getValues()) {
        Type type = value.getType();
        if (isa<TensorType>(type)) {
            return sink.emitOpError("still has a tensor; run one-shot-bufferize first");
        }
        if (auto memref = dyn_cast<MemRefType>(type); memref && !isStrided(memref)) {
            return sink.emitOpError("has a memref whose layout is not strided");
        }
        Type stored = converter.convertType(type);
        if (!stored) {
            return sink.emitOpError("has a value of type ") << type << ", which LLVM cannot hold";
        }
        if (stored != type) {
            value = builder.create<UnrealizedConversionCastOp>(stored, value).getResult(0);
        }
        withScratch(builder, stored, [&](Value address) {
            builder.create<LLVM::StoreOp>(value, address);
            escape(builder, address);
        });
    }
    sink.erase();
    return success();
}

} // namespace sluice::perf
