// Each division survives -O3 only through its sink.
// WITHOUT: define
// WITHOUT-NOT: {{[fu]div}}

// CHECK-LABEL: @scalars
// CHECK-DAG: fdiv float
// CHECK-DAG: udiv i64
// CHECK-DAG: fdiv double
func.func @scalars(%x: f32, %y: f32, %i: index, %j: index, %u: f64, %v: f64) {
  %float = arith.divf %x, %y : f32
  %index = arith.divui %i, %j : index
  %part = arith.divf %u, %v : f64
  %complex = complex.create %u, %part : complex<f64>
  perf.sink %float, %index, %complex : f32, index, complex<f64>
  return
}

// CHECK-LABEL: @vector
// CHECK-COUNT-2: fdiv <8 x float>
func.func @vector(%x: vector<2x8xf32>, %y: vector<2x8xf32>) {
  %quotient = arith.divf %x, %y : vector<2x8xf32>
  perf.sink %quotient : vector<2x8xf32>
  return
}

// CHECK-LABEL: @view
// CHECK: fdiv float
func.func @view(%x: f32, %y: f32) {
  %buffer = memref.alloc() : memref<8xf32>
  %view = memref.subview %buffer[1] [4] [2] : memref<8xf32> to memref<4xf32, strided<[2], offset: 1>>
  %quotient = arith.divf %x, %y : f32
  affine.store %quotient, %buffer[3] : memref<8xf32>
  perf.sink %view : memref<4xf32, strided<[2], offset: 1>>
  return
}

// CHECK-LABEL: @unranked
// CHECK: fdiv float
func.func @unranked(%x: f32, %y: f32) {
  %buffer = memref.alloca() : memref<8xf32>
  %quotient = arith.divf %x, %y : f32
  affine.store %quotient, %buffer[3] : memref<8xf32>
  %unranked = memref.cast %buffer : memref<8xf32> to memref<*xf32>
  perf.sink %unranked : memref<*xf32>
  return
}

// CHECK-LABEL: @tensor
// CHECK: fdiv float
func.func @tensor(%x: f32, %y: f32) {
  %empty = tensor.empty() : tensor<8xf32>
  %quotient = arith.divf %x, %y : f32
  %filled = linalg.fill ins(%quotient : f32) outs(%empty : tensor<8xf32>) -> tensor<8xf32>
  perf.sink %filled : tensor<8xf32>
  return
}
