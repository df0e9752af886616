// A module that knows nothing of the dialect, and calls the timer as tpp-mlir's output does.

func.func private @perf_start_timer() -> i64
func.func private @perf_stop_timer(i64) -> f64
llvm.func @usleep(i32) -> i32

func.func @main() {
  %microseconds = arith.constant 40000 : i32
  %start = call @perf_start_timer() : () -> i64
  %slept = llvm.call @usleep(%microseconds) : (i32) -> i32
  %seconds = call @perf_stop_timer(%start) : (i64) -> f64
  %least = arith.constant 0.04 : f64
  %most = arith.constant 20.0 : f64
  %long_enough = arith.cmpf oge, %seconds, %least : f64
  %short_enough = arith.cmpf olt, %seconds, %most : f64
  // CHECK: {{^}}1{{$}}
  vector.print %long_enough : i1
  // CHECK-NEXT: {{^}}1{{$}}
  vector.print %short_enough : i1
  return
}
