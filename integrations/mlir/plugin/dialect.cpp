#include "dialect.hpp"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/DialectImplementation.h>
#include <mlir/Transforms/InliningUtils.h>

#include <perf-dialect-defs.inc>

#define GET_TYPEDEF_CLASSES
#include <perf-typedef-defs.inc>

namespace sluice::perf {
namespace {

// The types of perf.bench's results follow from its functions, and so are not written.
mlir::ParseResult parseOneHandleEach(mlir::OpAsmParser &parser, mlir::ArrayAttr callees,
                                     llvm::SmallVectorImpl<mlir::Type> &types) {
    types.assign(callees.size(), HandleType::get(parser.getContext()));
    return mlir::success();
}

void printOneHandleEach(mlir::OpAsmPrinter &, mlir::Operation *, mlir::ArrayAttr, mlir::TypeRange) {
}

} // namespace
} // namespace sluice::perf

#define GET_OP_CLASSES
#include <perf-op-defs.inc>

namespace sluice::perf {
using namespace mlir;
namespace {

struct AlwaysInlinable : DialectInlinerInterface {
    using DialectInlinerInterface::DialectInlinerInterface;

    bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const override {
        return true;
    }
};

// Which names exist is for the Sluice that is loaded at run time to say.
LogicalResult verifyEventName(Operation *op, StringRef name) {
    if (name.trim().empty()) {
        return op->emitOpError("has an empty event name");
    }
    if (name.contains(',')) {
        return op->emitOpError("takes one event in each string, but has \"") << name << '"';
    }
    if (name.contains('\0')) {
        return op->emitOpError("has a NUL in an event name");
    }
    return success();
}

LogicalResult verifyEventNames(Operation *op, ArrayAttr events) {
    if (events) {
        for (StringRef name : events.getAsValueRange<StringAttr>()) {
            if (failed(verifyEventName(op, name))) {
                return failure();
            }
        }
    }
    return success();
}

// Bufferization may give a function's parameter a more general layout than its argument has.
bool canBePassedAs(Type argument, Type parameter) {
    return argument == parameter || memref::CastOp::areCastCompatible(argument, parameter);
}

} // namespace

void PerfDialect::initialize() {
    // MLIR keeps a reference to a temporary lambda here, but that lambda has no state.
    addTypes<HandleType>(); // NOLINT(clang-analyzer-core.StackAddressEscape)
    addOperations<
#define GET_OP_LIST
#include <perf-op-defs.inc>
        >();
    addInterfaces<AlwaysInlinable>();
}

LogicalResult CreateOp::verify() {
    return verifyEventNames(*this, getEventsAttr());
}

LogicalResult BenchOp::verify() {
    if (getCallees().empty() || getCallees().size() != getHandles().size()) {
        return emitOpError("needs at least one function, and one result for each");
    }
    if (getSecondsAttr() && !(getSecondsAttr().getValueAsDouble() > 0)) {
        return emitOpError("needs more than 0 seconds");
    }
    return verifyEventNames(*this, getEventsAttr());
}

LogicalResult BenchOp::verifySymbolUses(SymbolTableCollection &tables) {
    for (auto name : getCallees().getAsRange<FlatSymbolRefAttr>()) {
        auto callee = tables.lookupNearestSymbolFrom<func::FuncOp>(*this, name);
        if (!callee) {
            return emitOpError("names ") << name << ", which is no func.func";
        }
        if (!llvm::all_of_zip(getValues().getTypes(), callee.getArgumentTypes(), canBePassedAs)) {
            return emitOpError("has arguments that do not suit ")
                   << name << ", of type " << callee.getFunctionType();
        }
        // Nothing would free the buffer of each call.
        if (llvm::any_of(callee.getResultTypes(), llvm::IsaPred<TensorType, BaseMemRefType>)) {
            return emitOpError("cannot take a buffer back from ")
                   << name << "; give that to perf.sink inside the function";
        }
    }
    return success();
}

LogicalResult ReportOp::verify() {
    if (getHandles().empty()) {
        return emitOpError("needs at least one handle");
    }
    return success();
}

LogicalResult CounterOp::verify() {
    return verifyEventName(*this, getEvent());
}

LogicalResult MedianOp::verify() {
    return getEventAttr() ? verifyEventName(*this, getEventAttr()) : success();
}

LogicalResult SinkOp::verify() {
    if (getValues().empty()) {
        return emitOpError("needs at least one value");
    }
    return success();
}

} // namespace sluice::perf
