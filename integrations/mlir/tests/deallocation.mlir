// The deallocation pipeline accepts the operations, and frees a buffer only after its sink.

// CHECK-LABEL: @temporary
// CHECK: %[[BUFFER:.*]] = memref.alloc
// CHECK-NOT: memref.dealloc
// CHECK: perf.sink %[[BUFFER]]
// CHECK: memref.dealloc %[[BUFFER]]
func.func @temporary(%value: f32) -> f64 {
  %perf = perf.create
  perf.start %perf
  %empty = tensor.empty() : tensor<8xf32>
  %filled = linalg.fill ins(%value : f32) outs(%empty : tensor<8xf32>) -> tensor<8xf32>
  perf.sink %filled : tensor<8xf32>
  perf.stop %perf
  %mean, %stdev = perf.timer %perf
  perf.destroy %perf
  return %mean : f64
}

func.func private @kernel(%tensor: tensor<8xf32>) {
  perf.sink %tensor : tensor<8xf32>
  return
}

// CHECK-LABEL: func.func @bench
func.func @bench(%value: f32) {
  %empty = tensor.empty() : tensor<8xf32>
  %filled = linalg.fill ins(%value : f32) outs(%empty : tensor<8xf32>) -> tensor<8xf32>
  // CHECK: perf.bench [@kernel](%[[BUFFER:.*]] : memref<8xf32>)
  // CHECK: memref.dealloc %[[BUFFER]]
  %perf = perf.bench [@kernel](%filled : tensor<8xf32>)
  perf.destroy %perf
  return
}
