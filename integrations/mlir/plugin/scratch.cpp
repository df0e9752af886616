#include "scratch.hpp"

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

namespace sluice::perf {
using namespace mlir;

// The room is given back at once, or a long loop would overflow the stack. A slot in the
// function's entry block would instead be shared by the threads of a parallel loop.
void withScratch(ImplicitLocOpBuilder &builder, Type type, function_ref<void(Value)> use) {
    Type pointer = builder.getType<LLVM::LLVMPointerType>();
    Value top = builder.create<LLVM::StackSaveOp>(pointer);
    Value one = builder.create<LLVM::ConstantOp>(builder.getI32Type(), 1);
    use(builder.create<LLVM::AllocaOp>(pointer, type, one));
    builder.create<LLVM::StackRestoreOp>(top);
}

} // namespace sluice::perf
