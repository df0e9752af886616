!matrix = memref<128x128xf32>

func.func private @plain(%a: !matrix, %b: !matrix, %c: !matrix) {
  linalg.matmul ins(%a, %b : !matrix, !matrix) outs(%c : !matrix)
  return
}

func.func private @transposed(%a: !matrix, %b: !matrix, %c: !matrix) {
  linalg.matmul_transpose_b ins(%a, %b : !matrix, !matrix) outs(%c : !matrix)
  return
}

func.func @main() {
  %one = arith.constant 1.0 : f32
  %a = memref.alloc() : !matrix
  %c = memref.alloc() : !matrix
  linalg.fill ins(%one : f32) outs(%a : !matrix)
  linalg.fill ins(%one : f32) outs(%c : !matrix)

  %plain, %transposed = perf.bench [@plain, @transposed](%a, %a, %c : !matrix, !matrix, !matrix)
  perf.report %plain, %transposed
  %seconds = perf.median %plain
  vector.print %seconds : f64

  perf.destroy %plain
  perf.destroy %transposed
  memref.dealloc %a : !matrix
  memref.dealloc %c : !matrix
  return
}
