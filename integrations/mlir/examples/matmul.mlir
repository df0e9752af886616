func.func @main() {
  %zero = arith.constant 0.0 : f32
  %two = arith.constant 2.0 : f32
  %three = arith.constant 3.0 : f32
  %a = memref.alloc() : memref<128x128xf32>
  %b = memref.alloc() : memref<128x128xf32>
  %c = memref.alloc() : memref<128x128xf32>
  linalg.fill ins(%two : f32) outs(%a : memref<128x128xf32>)
  linalg.fill ins(%three : f32) outs(%b : memref<128x128xf32>)
  // From here on, the compiler cannot assume what the inputs hold.
  perf.sink %a, %b : memref<128x128xf32>, memref<128x128xf32>

  %perf = perf.create
  affine.for %run = 0 to 20 {
    linalg.fill ins(%zero : f32) outs(%c : memref<128x128xf32>)
    perf.start %perf
    linalg.matmul ins(%a, %b : memref<128x128xf32>, memref<128x128xf32>)
                  outs(%c : memref<128x128xf32>)
    perf.sink %c : memref<128x128xf32>
    perf.stop %perf
  }
  %seconds, %seconds_stdev = perf.timer %perf
  %misses, %misses_stdev = perf.cache_miss %perf
  perf.destroy %perf

  %corner = affine.load %c[127, 127] : memref<128x128xf32>
  vector.print %corner : f32
  vector.print %seconds : f64
  vector.print %seconds_stdev : f64
  vector.print %misses : f64
  memref.dealloc %a : memref<128x128xf32>
  memref.dealloc %b : memref<128x128xf32>
  memref.dealloc %c : memref<128x128xf32>
  return
}
