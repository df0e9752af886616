// The classes that perf.td describes.
#pragma once

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/IR/BuiltinTypes.h>
#include <mlir/IR/Dialect.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/IR/SymbolTable.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#include <perf-dialect-decls.inc>

#define GET_TYPEDEF_CLASSES
#include <perf-typedef-decls.inc>

#define GET_OP_CLASSES
#include <perf-op-decls.inc>
