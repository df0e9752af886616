// A handle goes wherever a value can. Only the handle that is given the sleeps may see them.

llvm.func @usleep(i32) -> i32

func.func @make() -> !perf.handle {
  %perf = perf.create events []
  return %perf : !perf.handle
}

func.func @print_whether_slow(%perf: !perf.handle) {
  %mean, %stdev = perf.timer %perf
  %least = arith.constant 0.05 : f64
  %slow = arith.cmpf oge, %mean, %least : f64
  vector.print %slow : i1
  return
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %microseconds = arith.constant 50000 : i32
  %slow = func.call @make() : () -> !perf.handle
  %fast = func.call @make() : () -> !perf.handle
  %last:2 = scf.for %run = %c0 to %c4 step %c1 iter_args(%this = %slow, %next = %fast)
      -> (!perf.handle, !perf.handle) {
    %parity = arith.remui %run, %c2 : index
    %even = arith.cmpi eq, %parity, %c0 : index
    perf.start %this
    %same = scf.if %even -> !perf.handle {
      %slept = llvm.call @usleep(%microseconds) : (i32) -> i32
      scf.yield %slow : !perf.handle
    } else {
      scf.yield %fast : !perf.handle
    }
    perf.stop %same
    scf.yield %next, %this : !perf.handle, !perf.handle
  }

  %table = memref.alloca() : memref<2x!perf.handle>
  memref.store %last#0, %table[%c0] : memref<2x!perf.handle>
  memref.store %last#1, %table[%c1] : memref<2x!perf.handle>
  scf.for %index = %c0 to %c2 step %c1 {
    %perf = memref.load %table[%index] : memref<2x!perf.handle>
    func.call @print_whether_slow(%perf) : (!perf.handle) -> ()
    perf.destroy %perf
  }
  return
}

// CHECK: {{^}}1{{$}}
// CHECK-NEXT: {{^}}0{{$}}
