// A sink reads its tensor's own buffer, which is copied only if a later write would spoil it.

// CHECK-LABEL: @in_place
// CHECK-NEXT: perf.sink %arg0, %arg1 : memref<4xf32{{.*}}>, f32
// CHECK-NEXT: linalg.fill {{.*}} outs(%arg0
func.func @in_place(%tensor: tensor<4xf32>, %value: f32) -> tensor<4xf32> {
  perf.sink %tensor, %value : tensor<4xf32>, f32
  %filled = linalg.fill ins(%value : f32) outs(%tensor : tensor<4xf32>) -> tensor<4xf32>
  return %filled : tensor<4xf32>
}

// CHECK-LABEL: @overwritten
// CHECK-NEXT: %[[OTHER:.*]] = memref.alloc
// CHECK-NEXT: linalg.fill {{.*}} outs(%[[OTHER]]
// CHECK-NEXT: perf.sink %arg0
func.func @overwritten(%tensor: tensor<4xf32>, %value: f32) -> tensor<4xf32> {
  %filled = linalg.fill ins(%value : f32) outs(%tensor : tensor<4xf32>) -> tensor<4xf32>
  perf.sink %tensor : tensor<4xf32>
  return %filled : tensor<4xf32>
}
