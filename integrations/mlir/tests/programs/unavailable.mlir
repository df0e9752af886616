// With no file descriptor to be had, no machine can open a hardware counter.

llvm.func @setrlimit(i32, !llvm.ptr) -> i32
llvm.mlir.global private constant @no_files(dense<0> : tensor<2xi64>) : !llvm.array<2 x i64>

func.func @print(%mean: f64, %stdev: f64) {
  vector.print %mean : f64
  vector.print %stdev : f64
  return
}

func.func @main() {
  %open_files = arith.constant 7 : i32
  %limit = llvm.mlir.addressof @no_files : !llvm.ptr
  %limited = llvm.call @setrlimit(%open_files, %limit) : (i32, !llvm.ptr) -> i32

  %perf = perf.create
  affine.for %run = 0 to 2 {
    perf.start %perf
    perf.stop %perf
    // STDERR: sluice: perf.cache_miss: {{.*}}cache-misses{{.+}}
    %cache:2 = perf.cache_miss %perf
    func.call @print(%cache#0, %cache#1) : (f64, f64) -> ()
    // STDERR-NEXT: sluice: perf.tlb_miss: {{.*}}dTLB-load-misses{{.+}}
    %tlb:2 = perf.tlb_miss %perf
    func.call @print(%tlb#0, %tlb#1) : (f64, f64) -> ()
    // STDERR-NEXT: sluice: perf.branch_miss: {{.*}}branch-misses{{.+}}
    %branch:2 = perf.branch_miss %perf
    func.call @print(%branch#0, %branch#1) : (f64, f64) -> ()
    // STDERR-NEXT: sluice: perf.counter: {{.*}}cycles{{.+}}
    %cycles:2 = perf.counter %perf, "cycles"
    func.call @print(%cycles#0, %cycles#1) : (f64, f64) -> ()
  }
  // CHECK-COUNT-16: {{^}}nan{{$}}

  %time:2 = perf.timer %perf
  // CHECK-NEXT: {{^[0-9.]*[1-9]}}
  vector.print %time#0 : f64
  perf.destroy %perf
  return
}
