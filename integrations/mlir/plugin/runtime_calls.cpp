#include "runtime_calls.hpp"

#include "dialect.hpp"
#include "scratch.hpp"

#include <llvm/ADT/StringExtras.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

namespace sluice::perf {
using namespace mlir;
namespace {

class CallLowering {
  public:
    CallLowering(Operation *op, SymbolTable &symbols)
        : op(op), symbols(symbols), builder(op->getLoc(), op),
          pointer(builder.getType<LLVM::LLVMPointerType>()) {}

    LogicalResult run() {
        SmallVector<Value> arguments(op->getOperands());
        if (auto create = dyn_cast<CreateOp>(op)) {
            arguments.push_back(eventList(create.getEventsAttr()));
        } else if (auto counter = dyn_cast<CounterOp>(op)) {
            arguments.push_back(cString(counter.getEvent()));
        }
        bool isAccessor = isa<TimerOp, CacheMissOp, TlbMissOp, BranchMissOp, CounterOp>(op);
        return isAccessor ? callForFigures(arguments) : callDirectly(arguments);
    }

  private:
    LogicalResult callDirectly(ValueRange arguments) {
        Type result = op->getNumResults() == 0 ? nothing() : op->getResult(0).getType();
        LLVM::LLVMFuncOp function = declare(result, llvm::to_vector(arguments.getTypes()));
        if (!function) {
            return failure();
        }
        replaceWith(builder.create<LLVM::CallOp>(function, arguments)->getResults());
        return success();
    }

    // The figures come back through a pointer, since each C ABI returns a struct in its own way.
    LogicalResult callForFigures(SmallVector<Value> arguments) {
        SmallVector<Type> parameters(ValueRange(arguments).getTypes());
        parameters.push_back(pointer);
        LLVM::LLVMFuncOp function = declare(nothing(), parameters);
        if (!function) {
            return failure();
        }
        Type f64 = builder.getF64Type();
        Type pair = LLVM::LLVMStructType::getLiteral(op->getContext(), {f64, f64});
        Value figures;
        withScratch(builder, pair, [&](Value address) {
            arguments.push_back(address);
            builder.create<LLVM::CallOp>(function, arguments);
            figures = builder.create<LLVM::LoadOp>(pair, address);
        });
        Value mean = builder.create<LLVM::ExtractValueOp>(figures, 0);
        Value stdev = builder.create<LLVM::ExtractValueOp>(figures, 1);
        replaceWith({mean, stdev});
        return success();
    }

    // Null, after an error, if the name is taken by something else.
    LLVM::LLVMFuncOp declare(Type result, ArrayRef<Type> parameters) {
        std::string name = ("sluice_mlir_" + op->getName().stripDialect()).str();
        auto type = LLVM::LLVMFunctionType::get(result, parameters);
        Operation *existing = symbols.lookup(name);
        if (!existing) {
            auto function =
                OpBuilder(op->getContext()).create<LLVM::LLVMFuncOp>(op->getLoc(), name, type);
            symbols.insert(function);
            return function;
        }
        auto function = dyn_cast<LLVM::LLVMFuncOp>(existing);
        if (function && function.getFunctionType() == type) {
            return function;
        }
        existing->emitError("@") << name << " is reserved for the perf runtime, as " << type;
        return nullptr;
    }

    Value eventList(ArrayAttr events) {
        if (!events) {
            return builder.create<LLVM::ZeroOp>(pointer);
        }
        return cString(llvm::join(llvm::to_vector(events.getAsValueRange<StringAttr>()), ","));
    }

    Value cString(StringRef text) {
        StringAttr bytes = builder.getStringAttr(text.str() + '\0');
        auto type = LLVM::LLVMArrayType::get(builder.getI8Type(), bytes.size());
        auto global = OpBuilder(op->getContext())
                          .create<LLVM::GlobalOp>(op->getLoc(), type, /*isConstant=*/true,
                                                  LLVM::Linkage::Private, "perf_events", bytes);
        // This renames the global if its name is taken.
        symbols.insert(global);
        return builder.create<LLVM::AddressOfOp>(global);
    }

    Type nothing() {
        return builder.getType<LLVM::LLVMVoidType>();
    }

    void replaceWith(ValueRange results) {
        op->replaceAllUsesWith(results);
        op->erase();
    }

    Operation *op;
    SymbolTable &symbols;
    ImplicitLocOpBuilder builder;
    Type pointer;
};

} // namespace

LogicalResult lowerToRuntimeCall(Operation *op, SymbolTable &symbols) {
    return CallLowering(op, symbols).run();
}

} // namespace sluice::perf
