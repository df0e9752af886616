#include "runtime_calls.hpp"

#include "bench_loop.hpp"
#include "dialect.hpp"
#include "scratch.hpp"
#include "sink.hpp"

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
        if (auto bench = dyn_cast<BenchOp>(op)) {
            return callBench(bench);
        }
        if (isa<ReportOp>(op)) {
            return callReport();
        }
        SmallVector<Value> arguments(op->getOperands());
        if (auto create = dyn_cast<CreateOp>(op)) {
            arguments.push_back(eventList(create.getEventsAttr()));
        } else if (auto counter = dyn_cast<CounterOp>(op)) {
            arguments.push_back(cString(counter.getEvent()));
        } else if (auto median = dyn_cast<MedianOp>(op)) {
            arguments.push_back(cString(median.getEvent().value_or("duration_time")));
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

    LogicalResult callBench(BenchOp bench) {
        SmallVector<Value> values, functions, handles;
        for (Value value : bench.getValues()) {
            FailureOr<Value> stored = toLlvmValue(builder, op, value);
            if (failed(stored)) {
                return failure();
            }
            values.push_back(*stored);
        }
        Value arguments = structOf(values);
        for (auto callee : bench.getCallees().getAsRange<FlatSymbolRefAttr>()) {
            auto loop = createBenchLoop(bench, callee.getValue(), arguments.getType(), symbols);
            if (failed(loop)) {
                return failure();
            }
            functions.push_back(cString(callee.getValue(), "perf_name"));
            functions.push_back(builder.create<LLVM::AddressOfOp>(*loop));
        }
        Type i64 = builder.getI64Type(), f64 = builder.getF64Type();
        LLVM::LLVMFuncOp function =
            declare(nothing(), {pointer, i64, pointer, pointer, f64, pointer});
        if (!function) {
            return failure();
        }
        Value events = eventList(bench.getEventsAttr()), count = number(op->getNumResults());
        Value seconds = builder.create<LLVM::ConstantOp>(
            f64, bench.getSecondsAttr() ? bench.getSecondsAttr() : builder.getF64FloatAttr(0));
        Type results = LLVM::LLVMArrayType::get(i64, op->getNumResults());
        withCopy(structOf(functions), [&](Value list) {
            withCopy(arguments, [&](Value user) {
                withScratch(builder, results, [&](Value out) {
                    builder.create<LLVM::CallOp>(
                        function, ValueRange{list, count, user, events, seconds, out});
                    Value all = builder.create<LLVM::LoadOp>(results, out);
                    for (int64_t index = 0; index < op->getNumResults(); index++) {
                        handles.push_back(builder.create<LLVM::ExtractValueOp>(all, index));
                    }
                });
            });
        });
        replaceWith(handles);
        return success();
    }

    LogicalResult callReport() {
        LLVM::LLVMFuncOp function = declare(nothing(), {pointer, builder.getI64Type()});
        if (!function) {
            return failure();
        }
        withCopy(structOf(op->getOperands()), [&](Value handles) {
            builder.create<LLVM::CallOp>(function,
                                         ValueRange{handles, number(op->getNumOperands())});
        });
        replaceWith({});
        return success();
    }

    // If the fields have one type, it is laid out as an array is.
    Value structOf(ValueRange fields) {
        Value whole = builder.create<LLVM::UndefOp>(
            LLVM::LLVMStructType::getLiteral(op->getContext(), llvm::to_vector(fields.getTypes())));
        for (auto [index, field] : llvm::enumerate(fields)) {
            whole = builder.create<LLVM::InsertValueOp>(whole, field, static_cast<int64_t>(index));
        }
        return whole;
    }

    void withCopy(Value value, function_ref<void(Value)> use) {
        withScratch(builder, value.getType(), [&](Value address) {
            builder.create<LLVM::StoreOp>(value, address);
            use(address);
        });
    }

    Value number(int64_t value) {
        return builder.create<LLVM::ConstantOp>(builder.getI64Type(), value);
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

    Value cString(StringRef text, StringRef symbol = "perf_events") {
        StringAttr bytes = builder.getStringAttr(text.str() + '\0');
        auto type = LLVM::LLVMArrayType::get(builder.getI8Type(), bytes.size());
        auto global = OpBuilder(op->getContext())
                          .create<LLVM::GlobalOp>(op->getLoc(), type, /*isConstant=*/true,
                                                  LLVM::Linkage::Private, symbol, bytes);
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
