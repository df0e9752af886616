// Sinks and accessors give their stack back, and destroyed handles their place.

func.func @main() {
  %zero = arith.constant 0 : i32
  %wide = arith.constant dense<1.0> : vector<64xf32>
  %measured = affine.for %round = 0 to 100000 iter_args(%count = %zero) -> i32 {
    %perf = perf.create events []
    perf.start %perf
    perf.sink %wide : vector<64xf32>
    perf.stop %perf
    %mean, %stdev = perf.timer %perf
    perf.destroy %perf
    %is_number = arith.cmpf ord, %mean, %stdev : f64
    %increment = arith.extui %is_number : i1 to i32
    %next = arith.addi %count, %increment : i32
    affine.yield %next : i32
  }
  // CHECK: {{^}}100000{{$}}
  vector.print %measured : i32
  return
}
