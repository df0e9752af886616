// The symbols and signatures that compiled programs depend on. Without hardware counters, no run
// can tell one accessor's call from another's.

// CHECK-LABEL: @every_call(%arg0: i64)
func.func @every_call(%perf: !perf.handle) {
  // CHECK: llvm.call @sluice_mlir_create({{.*}}) : (!llvm.ptr) -> i64
  %made = perf.create events ["cycles", "faults"]
  // CHECK: llvm.call @sluice_mlir_start(%arg0) : (i64) -> ()
  perf.start %perf
  // CHECK: llvm.call @sluice_mlir_stop(%arg0) : (i64) -> ()
  perf.stop %perf
  // CHECK: llvm.call @sluice_mlir_timer(%arg0, {{.*}}) : (i64, !llvm.ptr) -> ()
  %0:2 = perf.timer %perf
  // CHECK: llvm.call @sluice_mlir_cache_miss(%arg0, {{.*}}) : (i64, !llvm.ptr) -> ()
  %1:2 = perf.cache_miss %perf
  // CHECK: llvm.call @sluice_mlir_tlb_miss(%arg0, {{.*}}) : (i64, !llvm.ptr) -> ()
  %2:2 = perf.tlb_miss %perf
  // CHECK: llvm.call @sluice_mlir_branch_miss(%arg0, {{.*}}) : (i64, !llvm.ptr) -> ()
  %3:2 = perf.branch_miss %perf
  // CHECK: llvm.call @sluice_mlir_counter(%arg0, {{.*}}) : (i64, !llvm.ptr, !llvm.ptr) -> ()
  %4:2 = perf.counter %perf, "cycles"
  // CHECK: llvm.call @sluice_mlir_median(%arg0, {{.*}}) : (i64, !llvm.ptr) -> f64
  %5 = perf.median %perf
  // CHECK: llvm.call @sluice_mlir_destroy(%arg0) : (i64) -> ()
  perf.destroy %perf
  return
}
// CHECK: ("cycles,faults\00")
