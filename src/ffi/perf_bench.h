// These need GCC or Clang. Each may cost a store, and SLUICE_HIDE a load too.
#ifdef __GNUC__
// A sink: the compiler must compute `value` here, and takes all memory to be read and changed.
#define SLUICE_KEEP(value) __asm__ __volatile__("" : : "r,m"(value) : "memory")
// The compiler forgets what `variable` holds, and so can neither fold nor hoist work on it.
#define SLUICE_HIDE(variable) __asm__ __volatile__("" : "+m"(variable) : : "memory")
#endif
