// Each mistake gives one line and NaN, and the program goes on.

func.func @run(%perf: !perf.handle) {
  perf.start %perf
  perf.stop %perf
  return
}

func.func @print_time(%perf: !perf.handle) {
  %mean, %stdev = perf.timer %perf
  vector.print %mean : f64
  return
}

func.func @stop_without_start() {
  %perf = perf.create events []
  call @run(%perf) : (!perf.handle) -> ()
  // STDERR: sluice: perf.stop: {{.*}}start
  perf.stop %perf
  call @run(%perf) : (!perf.handle) -> ()
  // CHECK: {{^}}nan{{$}}
  call @print_time(%perf) : (!perf.handle) -> ()
  perf.destroy %perf
  return
}

func.func @start_twice() {
  %perf = perf.create events []
  perf.start %perf
  // STDERR-NEXT: sluice: perf.start: {{.*}}already
  call @run(%perf) : (!perf.handle) -> ()
  // CHECK-NEXT: {{^}}nan{{$}}
  call @print_time(%perf) : (!perf.handle) -> ()
  perf.destroy %perf
  return
}

func.func @unknown_event() {
  // STDERR-NEXT: sluice: perf.create: {{.*}}cylces
  %perf = perf.create events ["cylces"]
  call @run(%perf) : (!perf.handle) -> ()
  // CHECK-NEXT: {{^}}nan{{$}}
  call @print_time(%perf) : (!perf.handle) -> ()
  perf.destroy %perf
  return
}

func.func @wrong_questions() {
  %perf = perf.create events []
  // STDERR-NEXT: sluice: perf.timer: {{.*}}no run
  // CHECK-NEXT: {{^}}nan{{$}}
  call @print_time(%perf) : (!perf.handle) -> ()
  call @run(%perf) : (!perf.handle) -> ()
  // STDERR-NEXT: sluice: perf.counter: {{.*}}page-fualts
  %unknown:2 = perf.counter %perf, "page-fualts"
  // CHECK-NEXT: {{^}}nan{{$}}
  vector.print %unknown#0 : f64
  // STDERR-NEXT: sluice: perf.counter: {{.*}}page-faults
  %not_asked_for:2 = perf.counter %perf, "page-faults"
  // CHECK-NEXT: {{^}}nan{{$}}
  vector.print %not_asked_for#0 : f64
  // None of them spoils the handle.
  // CHECK-NEXT: {{^[0-9.]*[1-9]}}
  call @print_time(%perf) : (!perf.handle) -> ()
  perf.destroy %perf
  return
}

func.func @use_after_destroy() {
  %stale = perf.create events []
  perf.destroy %stale
  %successor = perf.create events []
  call @run(%successor) : (!perf.handle) -> ()
  // STDERR-NEXT: sluice: perf.start: the handle has been destroyed
  call @run(%stale) : (!perf.handle) -> ()
  // CHECK-NEXT: {{^}}nan{{$}}
  call @print_time(%stale) : (!perf.handle) -> ()
  perf.destroy %stale
  // CHECK-NEXT: {{^[0-9.]*[1-9]}}
  call @print_time(%successor) : (!perf.handle) -> ()
  perf.destroy %successor
  return
}

func.func @main() {
  call @stop_without_start() : () -> ()
  call @start_twice() : () -> ()
  call @unknown_event() : () -> ()
  call @wrong_questions() : () -> ()
  call @use_after_destroy() : () -> ()
  return
}
