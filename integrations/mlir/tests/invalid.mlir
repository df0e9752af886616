// What the verifiers and the lowering refuse.

// expected-error @+1 {{has an empty event name}}
%perf = perf.create events ["cycles", " "]

// -----

// expected-error @+1 {{takes one event in each string, but has "cycles,instructions"}}
%perf = perf.create events ["cycles,instructions"]

// -----

// expected-error @+1 {{string array attribute}}
%perf = perf.create events [1]

// -----

%perf = perf.create
// expected-error @+1 {{has a NUL in an event name}}
%figures:2 = perf.counter %perf, "cycles\00"

// -----

%number = arith.constant 1 : i64
// expected-error @+1 {{must be a perf handle, but got 'i64'}}
"perf.start"(%number) : (i64) -> ()

// -----

%perf = perf.create
// expected-error @+1 {{defines 2 results but was provided 1}}
%mean = perf.timer %perf

// -----

%perf = perf.create
// expected-error @+1 {{a scalar, vector, memref or tensor, but got '!perf.handle'}}
perf.sink %perf : !perf.handle

// -----

// expected-error @+1 {{needs at least one value}}
"perf.sink"() : () -> ()

// -----

func.func @not_bufferized(%tensor: tensor<4xf32>) {
  // expected-error @+1 {{still has a tensor; run one-shot-bufferize first}}
  perf.sink %tensor : tensor<4xf32>
  return
}

// -----

func.func @not_strided(%buffer: memref<8xf32, affine_map<(i) -> (i mod 3)>>) {
  // expected-error @+1 {{has a memref whose layout is not strided}}
  perf.sink %buffer : memref<8xf32, affine_map<(i) -> (i mod 3)>>
  return
}

// -----

func.func @not_for_llvm(%vector: vector<[4]x4xf32>) {
  // expected-error @+1 {{which LLVM cannot hold}}
  perf.sink %vector : vector<[4]x4xf32>
  return
}

// -----

// expected-error @+1 {{@sluice_mlir_start is reserved for the perf runtime}}
func.func @sluice_mlir_start(%perf: !perf.handle) {
  perf.start %perf
  return
}

// -----

func.func @absent() {
  // expected-error @+1 {{names @nowhere, which is no func.func}}
  %perf = perf.bench [@nowhere]()
  return
}

// -----

func.func @too_few(%x: f32) {
  // expected-error @+1 {{has arguments that do not suit @too_few}}
  %perf = perf.bench [@too_few]()
  return
}

// -----

func.func private @allocate() -> memref<8xf32>

func.func @leaks() {
  // expected-error @+1 {{cannot take a buffer back from @allocate}}
  %perf = perf.bench [@allocate]()
  return
}
