// The perf dialect's type and operations.

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinTypeInterfaces.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def PerfDialect : Dialect {
  let name = "perf";
  let summary = "Measures a region of code with a timer and CPU counters";
  let cppNamespace = "::sluice::perf";
  let useDefaultTypePrinterParser = 1;
}

def Handle : TypeDef<PerfDialect, "Handle", [MemRefElementTypeInterface]> {
  let mnemonic = "handle";
  let summary = "a perf handle";
}

class PerfOp<string name, list<Trait> traits = []> : Op<PerfDialect, name, traits>;

// Effects that name no value cover all memory, so no load or store may cross the operation.
defvar OrdersAllMemory = MemoryEffects<[MemRead, MemWrite]>;

def CreateOp : PerfOp<"create"> {
  let summary = "Makes a handle that counts the given events, or else the default ones";
  let arguments = (ins OptionalAttr<StrArrayAttr>:$events);
  let results = (outs Res<Handle, "", [MemAlloc]>:$handle);
  let assemblyFormat = "(`events` $events^)? attr-dict";
  let hasVerifier = 1;
}

def DestroyOp : PerfOp<"destroy"> {
  let summary = "Frees a handle";
  // CSE merges two reads unless a write is between them; a free is not enough.
  let arguments = (ins Arg<Handle, "", [MemWrite, MemFree]>:$handle);
  let assemblyFormat = "$handle attr-dict";
}

class BoundaryOp<string name, string text> : PerfOp<name, [OrdersAllMemory]> {
  let summary = text;
  let arguments = (ins Handle:$handle);
  let assemblyFormat = "$handle attr-dict";
}

def StartOp : BoundaryOp<"start", "Begins a run">;
def StopOp : BoundaryOp<"stop", "Ends the run, and keeps its values">;

def Sinkable : AnyTypeOf<[AnyInteger, Index, AnyFloat, AnyComplex, AnyVectorOfAnyRank,
                          AnyRankedOrUnrankedMemRef, AnyTensor],
                         "a scalar, vector, memref or tensor">;

def SinkOp : PerfOp<"sink", [OrdersAllMemory]> {
  let summary = "Keeps values, and the work that made them, from being optimised away";
  let arguments = (ins Arg<Variadic<Sinkable>, "", [MemRead]>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
  let hasVerifier = 1;
}

def BenchOp : PerfOp<"bench", [OrdersAllMemory, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Benchmarks functions in alternating rounds, and makes a handle for each";
  let arguments = (ins FlatSymbolRefArrayAttr:$callees, Variadic<Sinkable>:$values,
                       OptionalAttr<StrArrayAttr>:$events, OptionalAttr<F64Attr>:$seconds);
  let results = (outs Res<Variadic<Handle>, "", [MemAlloc]>:$handles);
  let assemblyFormat = [{
    $callees `(` ($values^ `:` type($values))? `)` (`events` $events^)? (`seconds` $seconds^)?
    attr-dict `` custom<OneHandleEach>(ref($callees), type($handles))
  }];
  let hasVerifier = 1;
}

def ReportOp : PerfOp<"report", [OrdersAllMemory]> {
  let summary = "Prints the handles' tables, and how each later handle differs from the first";
  let arguments = (ins Variadic<Handle>:$handles);
  let assemblyFormat = "$handles attr-dict";
  let hasVerifier = 1;
}

class AccessorOp<string name, string quantity>
    : PerfOp<name, [DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Gives the mean and the sample standard deviation of " # quantity;
  let arguments = (ins Arg<Handle, "", [MemRead]>:$handle);
  let results = (outs F64:$mean, F64:$stdev);
  let assemblyFormat = "$handle attr-dict";
  let extraClassDefinition = [{
    void $cppClass::getAsmResultNames(::mlir::OpAsmSetValueNameFn setName) {
      setName(getMean(), "mean");
      setName(getStdev(), "stdev");
    }
  }];
}

def TimerOp : AccessorOp<"timer", "the runs' seconds">;
def CacheMissOp : AccessorOp<"cache_miss", "cache-misses">;
def TlbMissOp : AccessorOp<"tlb_miss", "dTLB-load-misses">;
def BranchMissOp : AccessorOp<"branch_miss", "branch-misses">;

def CounterOp : AccessorOp<"counter", "the named event"> {
  let arguments = (ins Arg<Handle, "", [MemRead]>:$handle, StrAttr:$event);
  let assemblyFormat = "$handle `,` $event attr-dict";
  let hasVerifier = 1;
}

def MedianOp : PerfOp<"median"> {
  let summary = "Gives the median of the named event, or else of the runs' seconds";
  let arguments = (ins Arg<Handle, "", [MemRead]>:$handle, OptionalAttr<StrAttr>:$event);
  let results = (outs F64:$median);
  let assemblyFormat = "$handle (`,` $event^)? attr-dict";
  let hasVerifier = 1;
}
