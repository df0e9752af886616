#include "bufferization.hpp"

#include "dialect.hpp"

#include <mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h>

namespace sluice::perf {
using namespace mlir;
namespace {

using bufferization::AnalysisState;

struct BufferizableSink
    : bufferization::BufferizableOpInterface::ExternalModel<BufferizableSink, SinkOp> {
    bool bufferizesToMemoryRead(Operation *, OpOperand &, const AnalysisState &) const {
        return true;
    }

    // A write would make the analysis copy the tensor, inside the measured region.
    bool bufferizesToMemoryWrite(Operation *, OpOperand &, const AnalysisState &) const {
        return false;
    }

    bufferization::AliasingValueList getAliasingValues(Operation *, OpOperand &,
                                                       const AnalysisState &) const {
        return {};
    }

    LogicalResult bufferize(Operation *sink, RewriterBase &rewriter,
                            const bufferization::BufferizationOptions &options) const {
        SmallVector<Value> values(sink->getOperands());
        for (Value &value : values) {
            if (isa<TensorType>(value.getType())) {
                FailureOr<Value> buffer = bufferization::getBuffer(rewriter, value, options);
                if (failed(buffer)) {
                    return failure();
                }
                value = *buffer;
            }
        }
        rewriter.modifyOpInPlace(sink, [&] { sink->setOperands(values); });
        return success();
    }
};

} // namespace

void registerSinkBufferization(DialectRegistry &registry) {
    registry.addExtension(+[](MLIRContext *context, PerfDialect *) {
        SinkOp::attachInterface<BufferizableSink>(*context);
    });
}

} // namespace sluice::perf
