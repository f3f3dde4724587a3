#include <deque>

#include <berth/handle_reference.hpp>
#include <berth/pin_all.hpp>

#include "api/c/boundary.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the C API's name.
struct berth_reference {
  berth::HandleReference reference;
};

namespace berth::detail::c {
namespace {

Access access_of(std::int64_t access) {
  if (access == BERTH_READ_WRITE) return Access::read_write;
  if (access == BERTH_READ) return Access::read;
  throw Error(ErrorCode::invalid_argument, "there is no access " + std::to_string(access));
}

bool is_whole(const berth_pin* pin) noexcept {
  return pin != nullptr && pin->struct_size >= sizeof(berth_pin);
}

[[noreturn]] void refuse_pin(const berth_pin* pin) {
  if (pin == nullptr) throw_null("pin");
  throw Error(ErrorCode::invalid_argument, is_whole(pin)
                                               ? "the pin is not empty: call berth_unpin first"
                                               : "the pin has no struct_size: start it with BERTH_STRUCT");
}

void require_empty(const berth_pin* target) {
  if (!is_whole(target) || target->address != nullptr) refuse_pin(target);
}

void hand_over(Pin pin, berth_pin& target) noexcept {
  target.address = pin.get();
  target.size = pin.size();
  const auto [binding, use] = HandleAccess::release(pin);
  target.internal[0] = binding;
  target.internal[1] = use;
}

/// `make` takes the arguments of `Handle::pin`.
template <class Make>
berth_status fill_pin(berth_pin* target, berth_stream stream, berth_access access, Make make) noexcept {
  return guarded([&] {
    require_empty(target);
    hand_over(stream != nullptr ? make(stream_of(stream), access_of(access)) : make(access_of(access)),
              *target);
  });
}

}  // namespace

BERTH_BEGIN_API
extern "C" {

berth_status berth_make_handle(berth_allocator* allocator, size_t bytes,
                               const berth_allocate_options* options, berth_handle** handle) {
  return produce(handle, [&] {
    return with_options(options, [&](const AllocateOptions& read) {
      return to_c_handle(memory_of(allocator).make_handle(bytes, read));
    });
  });
}

berth_status berth_bind(berth_allocator* allocator, void* block, berth_handle** handle) {
  return guarded([&] { memory_of(allocator).bind(block, Borrowed(handle).get()); });
}

berth_status berth_unbind(berth_allocator* allocator, berth_handle** handle, void** block) {
  return produce(block, [&] { return memory_of(allocator).unbind(Borrowed(handle).get()); });
}

berth_status berth_unbind_and_deallocate(berth_allocator* allocator, berth_handle** handle) {
  return guarded([&] { memory_of(allocator).unbind_and_deallocate(Borrowed(handle).get()); });
}

int berth_is_bound(const berth_allocator* allocator, const berth_handle* handle) {
  return static_cast<int>(allocator != nullptr && allocator->memory->is_bound(Borrowed(handle).get()));
}

int berth_is_bound_at(const berth_allocator* allocator, const void* block, const berth_handle* handle) {
  return static_cast<int>(allocator != nullptr && allocator->memory->is_bound(block, Borrowed(handle).get()));
}

void berth_handle_free(berth_handle* handle) { Borrowed(handle).get().reset(); }
size_t berth_handle_size(const berth_handle* handle) { return Borrowed(handle).get().size(); }

berth_status berth_handle_address(const berth_handle* handle, void** address) {
  return produce(address, [&] { return *Borrowed(handle).get(); });
}

berth_status berth_handle_deep_copy(const berth_handle* handle, berth_stream stream, berth_handle** copy) {
  return produce(copy, [&] { return to_c_handle(Borrowed(handle).get().deep_copy(stream_of(stream))); });
}

berth_status berth_handle_migrate(berth_handle** handle, berth_allocator* allocator, berth_stream stream) {
  return guarded([&] { Borrowed(handle).get().migrate(memory_of(allocator), stream_of(stream)); });
}

berth_status berth_handle_pin(const berth_handle* handle, berth_stream stream, berth_access access,
                              berth_pin* pin) {
  return fill_pin(pin, stream, access, [&](auto... how) { return Borrowed(handle).get().pin(how...); });
}

berth_status berth_handle_try_pin(const berth_handle* handle, berth_stream stream, berth_access access,
                                  berth_pin* pin) {
  return fill_pin(pin, stream, access, [&](auto... how) { return Borrowed(handle).get().try_pin(how...); });
}

berth_status berth_pin_all(const berth_pin_request* requests, size_t count, berth_stream stream) {
  return guarded([&] {
    std::deque<Borrowed> handles;
    std::vector<PinRequest> wanted;
    std::vector<berth_pin*> targets;
    for (const berth_pin_request& request : read_sized_array(requests, count, "berth_pin_request")) {
      require_empty(request.pin);
      if (std::find(targets.begin(), targets.end(), request.pin) != targets.end())
        throw Error(ErrorCode::invalid_argument, "two requests name the same pin");
      wanted.emplace_back(handles.emplace_back(request.handle).get(), access_of(request.access));
      targets.push_back(request.pin);
    }
    std::vector<Pin> pins =
        pin_all(wanted, stream != nullptr ? std::optional(stream_of(stream)) : std::nullopt);
    for (std::size_t i = 0; i < count; ++i) hand_over(std::move(pins[i]), *targets[i]);
  });
}

int berth_handle_is_resident(const berth_handle* handle) {
  return static_cast<int>(Borrowed(handle).get().is_resident());
}

berth_status berth_handle_prefetch(const berth_handle* handle) {
  return guarded([&] { Borrowed(handle).get().prefetch(); });
}

berth_status berth_handle_hint(const berth_handle* handle, berth_hint hint) {
  return guarded([&] {
    if (hint < BERTH_HINT_NONE || hint > BERTH_HINT_KEEP_RESIDENT)
      throw Error(ErrorCode::invalid_argument, "there is no hint " + std::to_string(hint));
    Borrowed(handle).get().hint(static_cast<Hint>(hint));
  });
}

void berth_unpin(berth_pin* pin) {
  if (!is_whole(pin) || pin->address == nullptr) return;
  pin->address = nullptr;
  pin->size = 0;
  HandleAccess::adopt(*static_cast<Binding*>(pin->internal[0]), static_cast<FencedUse*>(pin->internal[1]))
      .reset();
}

berth_status berth_pin_region(const berth_pin* pin, void** segment, size_t* offset) {
  return produce(segment, [&]() -> void* {
    if (!is_whole(pin)) refuse_pin(pin);
    given(offset, "pointer for the offset") = 0;
    if (pin->address == nullptr) return nullptr;
    Pin borrowed = HandleAccess::adopt(*static_cast<Binding*>(pin->internal[0]), nullptr);
    const Location region = borrowed.region();
    HandleAccess::release(borrowed);
    *offset = region.offset;
    return region.segment;
  });
}

berth_status berth_make_reference(const berth_handle* handle, berth_reference** reference) {
  return produce(reference, [&] { return new berth_reference{Borrowed(handle).get()}; });
}

void berth_reference_free(berth_reference* reference) { delete reference; }

int berth_reference_expired(const berth_reference* reference) {
  return static_cast<int>(reference == nullptr || reference->reference.expired());
}

berth_status berth_reference_pin(const berth_reference* reference, berth_stream stream, berth_access access,
                                 berth_pin* pin) {
  return fill_pin(pin, stream, access, [&](auto... how) {
    return reference != nullptr ? reference->reference.pin(how...) : Pin();
  });
}

}  // extern "C"
BERTH_END_API
}  // namespace berth::detail::c
