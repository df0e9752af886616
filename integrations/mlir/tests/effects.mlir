// What inlining, canonicalize, CSE and loop-invariant code motion may and may not do.

// CHECK-LABEL: @equal_handles_stay_apart
// CHECK-COUNT-2: perf.create
func.func @equal_handles_stay_apart() -> (!perf.handle, !perf.handle) {
  %first = perf.create
  %second = perf.create
  return %first, %second : !perf.handle, !perf.handle
}

// CHECK-LABEL: @a_run_changes_the_figures
// CHECK-NEXT: perf.timer
// CHECK-NEXT: perf.start
// CHECK-NEXT: perf.stop
// CHECK-NEXT: perf.timer
// CHECK-NEXT: return
func.func @a_run_changes_the_figures(%perf: !perf.handle) -> (f64, f64, f64) {
  %before:2 = perf.timer %perf
  perf.start %perf
  perf.stop %perf
  %after:2 = perf.timer %perf
  %again:2 = perf.timer %perf
  %unused:2 = perf.cache_miss %perf
  return %before#0, %after#0, %again#0 : f64, f64, f64
}

// CHECK-LABEL: @a_run_stays_in_its_loop
// CHECK: scf.for
// CHECK-NEXT: memref.load
// CHECK-NEXT: perf.start
// CHECK-NEXT: memref.load
// CHECK-NEXT: perf.sink
// CHECK-NEXT: perf.stop
func.func @a_run_stays_in_its_loop(%perf: !perf.handle, %cell: memref<f32>, %step: index,
                                   %from: index, %to: index) {
  scf.for %run = %from to %to step %step {
    %outside = memref.load %cell[] : memref<f32>
    perf.start %perf
    %inside = memref.load %cell[] : memref<f32>
    perf.sink %outside, %inside : f32, f32
    perf.stop %perf
  }
  return
}

func.func private @begin(%perf: !perf.handle) {
  perf.start %perf
  return
}

// CHECK-LABEL: @callees_are_inlined
// CHECK-NEXT: perf.start
func.func @callees_are_inlined(%perf: !perf.handle) {
  call @begin(%perf) : (!perf.handle) -> ()
  return
}
