// perf.bench passes its arguments on, keeps the work, and gives the figures for one call.

llvm.func @mmap(i64, i64, i32, i32, i32, i64) -> !llvm.ptr
llvm.func @munmap(!llvm.ptr, i64) -> i32

// Each fresh mapping takes one fault.
func.func private @fault(%times: index) {
  %zero = arith.constant 0 : i64
  %size = arith.constant 8 : i64
  %read_write = arith.constant 3 : i32
  %private_anonymous = arith.constant 0x22 : i32
  %no_file = arith.constant -1 : i32
  affine.for %time = 0 to %times {
    %memory = llvm.call @mmap(%zero, %size, %read_write, %private_anonymous, %no_file, %zero)
        : (i64, i64, i32, i32, i32, i64) -> !llvm.ptr
    llvm.store %zero, %memory : i64, !llvm.ptr
    %unmapped = llvm.call @munmap(%memory, %size) : (!llvm.ptr, i64) -> i32
  }
  return
}

func.func private @from_scalar(%scalar: index, %tensor: tensor<2xindex>) {
  call @fault(%scalar) : (index) -> ()
  return
}

func.func private @from_tensor(%scalar: index, %tensor: tensor<2xindex>) {
  %c1 = arith.constant 1 : index
  %times = tensor.extract %tensor[%c1] : tensor<2xindex>
  call @fault(%times) : (index) -> ()
  return
}

// Pure work on a constant, which the compiler would fold or hoist if it could.
func.func private @divide(%x: f64) -> f64 {
  %result = affine.for %step = 0 to 1000 iter_args(%y = %x) -> f64 {
    %next = arith.divf %x, %y : f64
    %sum = arith.addf %next, %x : f64
    affine.yield %sum : f64
  }
  return %result : f64
}

func.func @main() {
  %two = arith.constant 2 : index
  %tensor = arith.constant dense<[0, 5]> : tensor<2xindex>
  %few, %many = perf.bench [@from_scalar, @from_tensor](%two, %tensor : index, tensor<2xindex>)
      events ["page-faults"] seconds 0.02
  // CHECK: from_scalar: {{.*}} for one call
  // CHECK: from_tensor against from_scalar
  // CHECK: page-faults 2 5 2.500 {{.*}} higher
  perf.report %few, %many
  %faults = perf.median %many, "page-faults"
  // CHECK-NEXT: {{^}}5{{$}}
  vector.print %faults : f64
  // STDERR: sluice: perf.median: cycles was not asked for
  %unasked = perf.median %many, "cycles"
  // CHECK-NEXT: nan
  vector.print %unasked : f64

  %three = arith.constant 3.0 : f64
  %divided = perf.bench [@divide](%three : f64) events [] seconds 0.02
  %seconds = perf.median %divided
  // No core makes a thousand divisions in a row in 100 ns.
  %least = arith.constant 1.0e-7 : f64
  %is_kept = arith.cmpf ogt, %seconds, %least : f64
  // CHECK: {{^}}1{{$}}
  vector.print %is_kept : i1

  // STDERR: sluice: perf.bench: there is no event "cylces"; did you mean cycles?
  %failed = perf.bench [@divide](%three : f64) events ["cylces"]
  %nothing, %no_stdev = perf.timer %failed
  // CHECK-NEXT: nan
  vector.print %nothing : f64
  perf.report %failed
  return
}
