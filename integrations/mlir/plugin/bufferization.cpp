#include "bufferization.hpp"

#include "dialect.hpp"

#include <mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h>

namespace sluice::perf {
using namespace mlir;
namespace {

using bufferization::AnalysisState;

// An operation that takes each tensor's buffer in its place, and gives back none.
template <class Op, bool mayWrite>
struct TakesBuffers
    : bufferization::BufferizableOpInterface::ExternalModel<TakesBuffers<Op, mayWrite>, Op> {
    bool bufferizesToMemoryRead(Operation *, OpOperand &, const AnalysisState &) const {
        return true;
    }

    bool bufferizesToMemoryWrite(Operation *, OpOperand &, const AnalysisState &) const {
        return mayWrite;
    }

    bufferization::AliasingValueList getAliasingValues(Operation *, OpOperand &,
                                                       const AnalysisState &) const {
        return {};
    }

    LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                            const bufferization::BufferizationOptions &options) const {
        SmallVector<Value> values(op->getOperands());
        for (Value &value : values) {
            if (isa<TensorType>(value.getType())) {
                FailureOr<Value> buffer = bufferization::getBuffer(rewriter, value, options);
                if (failed(buffer)) {
                    return failure();
                }
                value = *buffer;
            }
        }
        rewriter.modifyOpInPlace(op, [&] { op->setOperands(values); });
        return success();
    }
};

} // namespace

void registerBufferization(DialectRegistry &registry) {
    registry.addExtension(+[](MLIRContext *context, PerfDialect *) {
        // A write would make the analysis copy the tensor, inside the measured region.
        SinkOp::attachInterface<TakesBuffers<SinkOp, false>>(*context);
        // A function may work in place. If the tensor is needed later, it is copied beforehand.
        BenchOp::attachInterface<TakesBuffers<BenchOp, true>>(*context);
    });
}

} // namespace sluice::perf
