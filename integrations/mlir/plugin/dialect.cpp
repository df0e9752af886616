#include "dialect.hpp"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/DialectImplementation.h>
#include <mlir/Transforms/InliningUtils.h>

#include <perf-dialect-defs.inc>

#define GET_TYPEDEF_CLASSES
#include <perf-typedef-defs.inc>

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
    if (ArrayAttr events = getEventsAttr()) {
        for (StringRef name : events.getAsValueRange<StringAttr>()) {
            if (failed(verifyEventName(*this, name))) {
                return failure();
            }
        }
    }
    return success();
}

LogicalResult CounterOp::verify() {
    return verifyEventName(*this, getEvent());
}

LogicalResult SinkOp::verify() {
    if (getValues().empty()) {
        return emitOpError("needs at least one value");
    }
    return success();
}

} // namespace sluice::perf
