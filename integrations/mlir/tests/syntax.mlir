// Every form is printed as it was written.

// CHECK-LABEL: func.func @handles() -> !perf.handle
func.func @handles() -> !perf.handle {
  // CHECK-NEXT: %0 = perf.create{{$}}
  %default = perf.create
  // CHECK-NEXT: %1 = perf.create events []
  %timer = perf.create events []
  // CHECK-NEXT: %2 = perf.create events ["cycles", "page-faults"] {note}
  %chosen = perf.create events ["cycles", "page-faults"] {note}
  // CHECK-NEXT: perf.start %0
  perf.start %default
  // CHECK-NEXT: perf.stop %0
  perf.stop %default
  // CHECK-NEXT: perf.destroy %1
  perf.destroy %timer
  return %chosen : !perf.handle
}

// CHECK-LABEL: func.func @accessors(%arg0: !perf.handle)
func.func @accessors(%perf: !perf.handle) {
  // CHECK-NEXT: %mean, %stdev = perf.timer %arg0
  %0:2 = perf.timer %perf
  // CHECK-NEXT: = perf.cache_miss %arg0
  %1:2 = perf.cache_miss %perf
  // CHECK-NEXT: = perf.tlb_miss %arg0
  %2:2 = perf.tlb_miss %perf
  // CHECK-NEXT: = perf.branch_miss %arg0
  %3:2 = perf.branch_miss %perf
  // CHECK-NEXT: = perf.counter %arg0, "cycles"
  %4:2 = perf.counter %perf, "cycles"
  // CHECK-NEXT: = perf.median %arg0{{$}}
  %5 = perf.median %perf
  // CHECK-NEXT: = perf.median %arg0, "cycles"
  %6 = perf.median %perf, "cycles"
  return
}

// CHECK-LABEL: func.func @sink
func.func @sink(%scalar: index, %tensor: tensor<?xf32>) {
  // CHECK-NEXT: perf.sink %arg0, %arg1 : index, tensor<?xf32>
  perf.sink %scalar, %tensor : index, tensor<?xf32>
  return
}

func.func private @first(f32)
func.func private @second(f32) -> i1
func.func private @third()

// CHECK-LABEL: func.func @bench
func.func @bench(%x: f32) {
  // CHECK-NEXT: %0:2 = perf.bench [@first, @second](%arg0 : f32) events ["cycles"] seconds 2.0{{[0e+]*$}}
  %first, %second = perf.bench [@first, @second](%x : f32) events ["cycles"] seconds 2.0
  // CHECK-NEXT: %1 = perf.bench [@third](){{$}}
  %third = perf.bench [@third]()
  // CHECK-NEXT: perf.report %0#0, %1
  perf.report %first, %third
  return
}
