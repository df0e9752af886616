// A thin C++17 layer over sluice.h: handles that free themselves, a scoped region, and benchmarks.
// The calls are sluice.h's own. Only `check` throws of its own accord, where exceptions exist.
#ifndef SLUICE_HPP
#define SLUICE_HPP

#include "sluice.h"

#include <cstddef>
#include <string>
#include <type_traits>
#include <utility>
#ifdef __cpp_exceptions
#include <exception>
#include <stdexcept>
#endif

namespace sluice {

// Owns one handle, or none. It converts to the C pointer, so it goes wherever that does.
template <class Raw, void (*Destroy)(Raw *)> class Handle {
  public:
    Handle() noexcept = default;
    explicit Handle(Raw *raw) noexcept : raw_(raw) {}
    Handle(Handle &&other) noexcept : raw_(other.release()) {}
    Handle(const Handle &) = delete;
    ~Handle() {
        reset();
    }

    Handle &operator=(Handle &&other) noexcept {
        reset(other.release());
        return *this;
    }
    Handle &operator=(const Handle &) = delete;

    [[nodiscard]] Raw *get() const noexcept {
        return raw_;
    }
    operator Raw *() const &noexcept {
        return raw_;
    }
    // The pointer would outlive its handle.
    operator Raw *() const && = delete;

    // Frees what it has, and gives the place for a _create or _open function's result.
    [[nodiscard]] Raw **out() noexcept {
        reset();
        return &raw_;
    }

    [[nodiscard]] Raw *release() noexcept {
        return std::exchange(raw_, nullptr);
    }

    void reset(Raw *raw = nullptr) noexcept {
        Destroy(std::exchange(raw_, raw));
    }

  private:
    Raw *raw_ = nullptr;
};

using AdapterList = Handle<sluice_adapter_list, sluice_adapter_list_destroy>;
using Buffer = Handle<sluice_buffer, sluice_buffer_destroy>;
using Device = Handle<sluice_device, sluice_device_destroy>;
using EventList = Handle<sluice_event_list, sluice_event_list_destroy>;
using Experts = Handle<sluice_experts, sluice_experts_destroy>;
using File = Handle<sluice_file, sluice_file_destroy>;
using FeedForward = Handle<sluice_feed_forward, sluice_feed_forward_destroy>;
using Model = Handle<sluice_model, sluice_model_destroy>;
using Perf = Handle<sluice_perf, sluice_perf_destroy>;
using Pinned = Handle<sluice_pinned, sluice_pinned_destroy>;
using Requirements = Handle<sluice_requirements, sluice_requirements_destroy>;
using Stream = Handle<sluice_stream, sluice_stream_destroy>;
using Trace = Handle<sluice_trace, sluice_trace_destroy>;

// The handle would free it again: call reset instead.
void sluice_adapter_list_destroy(const AdapterList &) = delete;
void sluice_buffer_destroy(const Buffer &) = delete;
void sluice_device_destroy(const Device &) = delete;
void sluice_event_list_destroy(const EventList &) = delete;
void sluice_experts_destroy(const Experts &) = delete;
void sluice_file_destroy(const File &) = delete;
void sluice_feed_forward_destroy(const FeedForward &) = delete;
void sluice_model_destroy(const Model &) = delete;
void sluice_perf_destroy(const Perf &) = delete;
void sluice_pinned_destroy(const Pinned &) = delete;
void sluice_requirements_destroy(const Requirements &) = delete;
void sluice_stream_destroy(const Stream &) = delete;
void sluice_trace_destroy(const Trace &) = delete;

// A descriptor or an output with its struct_size set, and all else zero.
template <class Struct> [[nodiscard]] constexpr Struct sized() noexcept {
    Struct value{};
    value.struct_size = sizeof(Struct);
    return value;
}

// One run of a sluice_perf, from here to the end of the scope. The handle must outlive it.
class Region {
  public:
    [[nodiscard]] explicit Region(sluice_perf *perf) noexcept : status_(sluice_perf_start(perf)) {
        // A start that was refused must not stop the run that is under way.
        perf_ = status_ == SLUICE_OK ? perf : nullptr;
    }
    Region(const Region &) = delete;
    Region &operator=(const Region &) = delete;
    ~Region() {
        stop();
    }

    // Ends the run early. Gives the first failure, if there was one.
    sluice_status stop() noexcept {
        if (perf_ != nullptr) {
            status_ = sluice_perf_stop(std::exchange(perf_, nullptr));
        }
        return status_;
    }

    [[nodiscard]] sluice_status status() const noexcept {
        return status_;
    }

  private:
    sluice_perf *perf_ = nullptr;
    sluice_status status_;
};

#ifdef SLUICE_KEEP
// A sink: the compiler must compute `value` here, and takes all memory to be read and changed.
template <class Value> [[gnu::always_inline]] inline void keep(const Value &value) noexcept {
    if constexpr (std::is_scalar_v<Value>) {
        SLUICE_KEEP(value);
    } else {
        // GCC might copy it.
        SLUICE_KEEP(&value);
    }
}

// The compiler forgets what `variable` holds, and so can neither fold nor hoist work on it.
template <class Value> [[gnu::always_inline]] inline void hide(Value &variable) noexcept {
    SLUICE_HIDE(variable);
}

// A function for `bench`, and afterwards its results. What the function returns is kept, and so is
// what it stores through its captures. Any other result needs `keep`. If the compiler removes the
// work, the loop still runs, and reports note that a call takes about one cycle or less.
template <class Function> class Variant {
  public:
    Variant(std::string name, Function function)
        : name_(std::move(name)), function_(std::move(function)) {}

    // What one call moves and computes, for the rates GB/s and GFLOP/s.
    double bytes = 0, flops = 0;
    Perf results;

  private:
    template <class... Functions>
    friend sluice_status bench(const sluice_bench_desc *, Variant<Functions> &...);

    sluice_bench_variant described() noexcept {
        return {name_.c_str(), run, this, bytes, flops};
    }

    // The function is inlined in this loop, so a call of it costs nothing.
    void repeat(uint64_t calls) {
        for (; calls > 0; calls--) {
            if constexpr (std::is_void_v<decltype(function_())>) {
                function_();
                // Or the calls' stores could merge into one, and their work move out of the loop.
                __asm__ __volatile__("" : : : "memory");
            } else {
                keep(function_());
            }
        }
    }

#ifdef __cpp_exceptions
    // An exception must not pass through the library, so it waits here.
    static int32_t run(void *user, uint64_t calls) noexcept {
        auto *self = static_cast<Variant *>(user);
        try {
            self->repeat(calls);
            return 0;
        } catch (...) {
            self->thrown_ = std::current_exception();
            return 1;
        }
    }
    void rethrow() {
        if (thrown_) {
            std::rethrow_exception(std::exchange(thrown_, nullptr));
        }
    }
    std::exception_ptr thrown_;
#else
    static int32_t run(void *user, uint64_t calls) noexcept {
        static_cast<Variant *>(user)->repeat(calls);
        return 0;
    }
    void rethrow() noexcept {}
#endif

    std::string name_;
    Function function_;
};

// `sluice_bench` for these variants, each of which gets its results. `desc` may be null. What a
// function throws ends the benchmark, and is thrown again here.
template <class... Functions>
sluice_status bench(const sluice_bench_desc *desc, Variant<Functions> &...variants) {
    const sluice_bench_variant described[] = {variants.described()...};
    sluice_perf *results[sizeof...(variants)] = {};
    const sluice_status status = sluice_bench(desc, described, sizeof...(variants), results);
    (variants.rethrow(), ...);
    if (status == SLUICE_OK) {
        std::size_t next = 0;
        (variants.results.reset(results[next++]), ...);
    }
    return status;
}
#endif

#ifdef __cpp_exceptions
// A status other than SLUICE_OK, with the text of sluice_last_error.
class Error : public std::runtime_error {
  public:
    explicit Error(sluice_status status)
        : std::runtime_error(sluice_last_error()), status_(status) {}

    [[nodiscard]] sluice_status status() const noexcept {
        return status_;
    }

  private:
    sluice_status status_;
};

inline void check(sluice_status status) {
    if (status != SLUICE_OK) {
        throw Error(status);
    }
}
#endif

} // namespace sluice

#endif
