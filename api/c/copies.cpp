#include <berth/copy.hpp>

#include "api/c/boundary.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the C API's name.
struct berth_completion {
  berth::Completion completion;
};

namespace berth::detail::c {
namespace {

Operand whole_operand(const berth_span& span) {
  const std::array ways{span.handle != nullptr, span.pin != nullptr,
                        span.memory != nullptr || span.allocator != nullptr};
  if (std::count(ways.begin(), ways.end(), true) > 1 || (span.is_outside != 0 && span.allocator == nullptr)) {
    throw Error(
        ErrorCode::invalid_argument,
        "a berth_span names its memory in one way: set handle, or pin, or memory with or without allocator");
  }
  if (span.handle != nullptr) return Operand::of(Borrowed(span.handle).get());
  if (span.pin != nullptr) {
    const berth_pin pin = read_sized(span.pin, "pin");
    return {.binding = pin.address != nullptr ? static_cast<Binding*>(pin.internal[0]) : nullptr,
            .bytes = pin.size};
  }
  if (span.allocator == nullptr) return Span(static_cast<const std::byte*>(span.memory)).operand();
  AllocatorInterface& memory = *span.allocator->memory;
  if (span.is_outside != 0) return Span<const std::byte>(memory.backend(), span.memory, unlimited).operand();
  return Span<const std::byte>(memory, span.memory).operand();
}

Completion start_copy(const berth_span* to, const berth_span* from, std::size_t bytes, berth_stream stream) {
  const auto operand_of = [](const berth_span* given_span) {
    const berth_span span = read_sized(given_span, "berth_span");
    return whole_operand(span).part(span.offset, unlimited, 1);
  };
  return copy_elements(operand_of(to), operand_of(from), bytes, {}, stream_of(stream));
}

Completion& completion_of(berth_completion* completion) { return given(completion, "completion").completion; }

}  // namespace

BERTH_BEGIN_API
extern "C" {

berth_status berth_copy(const berth_span* to, const berth_span* from, size_t bytes, berth_stream stream,
                        berth_completion** completion) {
  if (completion != nullptr)
    return produce(completion, [&] { return new berth_completion{start_copy(to, from, bytes, stream)}; });
  return guarded([&] {
    // Its destructor would wait too, but could not return a failure.
    if (Completion done = start_copy(to, from, bytes, stream); done.destructor_waits()) done.wait();
  });
}

berth_status berth_completion_is_done(berth_completion* completion, int* is_done) {
  return produce(is_done, [&] { return static_cast<int>(completion_of(completion).is_done()); });
}

berth_status berth_completion_wait(berth_completion* completion) {
  return guarded([&] { completion_of(completion).wait(); });
}

berth_status berth_completion_hold_back(berth_completion* completion, berth_stream stream) {
  return guarded([&] { completion_of(completion).hold_back(stream_of(stream)); });
}

void berth_completion_free(berth_completion* completion) { delete completion; }

void berth_completion_detach(berth_completion* completion) {
  if (completion != nullptr) completion->completion.detach();
}

}  // extern "C"
BERTH_END_API
}  // namespace berth::detail::c
