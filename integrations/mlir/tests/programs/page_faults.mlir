// Touching a fresh page is exactly one fault, with or without a PMU.

llvm.func @mmap(i64, i64, i32, i32, i32, i64) -> !llvm.ptr
llvm.func @madvise(!llvm.ptr, i64, i32) -> i32

func.func @touch_fresh_pages(%count: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i64
  %largest_page = arith.constant 65536 : i64
  %read_write = arith.constant 3 : i32
  %private_anonymous = arith.constant 0x22 : i32
  %no_file = arith.constant -1 : i32
  %no_huge_pages = arith.constant 15 : i32
  %pages = arith.index_cast %count : index to i64
  %size = arith.muli %pages, %largest_page : i64
  %memory = llvm.call @mmap(%zero, %size, %read_write, %private_anonymous, %no_file, %zero)
      : (i64, i64, i32, i32, i32, i64) -> !llvm.ptr
  %advised = llvm.call @madvise(%memory, %size, %no_huge_pages) : (!llvm.ptr, i64, i32) -> i32
  scf.for %page = %c0 to %count step %c1 {
    %number = arith.index_cast %page : index to i64
    %address = llvm.getelementptr %memory[%number] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.array<65536 x i8>
    llvm.store %zero, %address : i64, !llvm.ptr
  }
  return
}

func.func @measure(%inner: !perf.handle, %outer: !perf.handle) {
  perf.start %outer
  affine.for %count = 100 to 301 step 100 {
    perf.start %inner
    func.call @touch_fresh_pages(%count) : (index) -> ()
    perf.stop %inner
  }
  perf.stop %outer
  return
}

func.func @main() {
  // The first round of calls faults their own code in.
  affine.for %round = 0 to 2 {
    %inner = perf.create events ["task-clock", "page-faults"]
    %outer = perf.create
    func.call @measure(%inner, %outer) : (!perf.handle, !perf.handle) -> ()
    %mean, %stdev = perf.counter %inner, "page-faults"
    %total, %total_stdev = perf.counter %outer, "faults"
    vector.print str "round\n"
    vector.print %mean : f64
    vector.print %stdev : f64
    vector.print %total : f64
    vector.print %total_stdev : f64
    perf.destroy %inner
    perf.destroy %outer
  }
  return
}

// CHECK-COUNT-2: round
// CHECK-NEXT: {{^}}200{{$}}
// CHECK-NEXT: {{^}}100{{$}}
// The outer run also covers the inner handle's storing of its values.
// CHECK-NEXT: {{^60[0-9]$}}
// CHECK-NEXT: {{^}}0{{$}}
