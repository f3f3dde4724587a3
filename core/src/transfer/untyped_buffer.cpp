#include <algorithm>
#include <cstring>

#include <berth/detail/untyped_buffer.hpp>

#include "core/src/segments/staging.hpp"
#include "core/src/transfer/held_operand.hpp"
#include "core/src/transfer/outside_memory.hpp"
#include "core/src/transfer/route.hpp"

namespace berth::detail {
namespace {

/// What is repeated stays in the host's cache, and is cheap to send to a device.
constexpr std::size_t seed_bytes = 64_KiB;

AllocatorInterface& require(const std::shared_ptr<AllocatorInterface>& allocator) {
  if (allocator != nullptr) return *allocator;
  throw Error(ErrorCode::invalid_argument,
              "this needs an allocator, and there is none: give the Buffer one, or migrate it to one");
}

/// Repeats the first `done` bytes up to `bytes`, by calls of `copy(to, length)` of at most `longest`.
template <class Copy>
void repeat(std::size_t done, std::size_t bytes, std::size_t longest, Copy copy) {
  while (done < bytes) {
    const std::size_t length = std::min({done, bytes - done, longest});
    copy(done, length);
    done += length;
  }
}

void fill_operand(const Operand& operand, std::span<const std::byte> element, Stream stream) {
  if (operand.bytes == 0) return;
  const HeldOperand held(operand, stream);
  const std::size_t seed =
      std::min(operand.bytes, std::max<std::size_t>(seed_bytes / element.size(), 1) * element.size());
  const auto fill_on_host = [&](void* host, std::size_t bytes) {
    std::memmove(host, element.data(), element.size());
    repeat(element.size(), bytes, seed, [&](std::size_t to, std::size_t length) {
      std::memcpy(static_cast<std::byte*>(host) + to, host, length);
    });
  };
  Backend* const device = held.device();
  if (device == nullptr) return fill_on_host(held.settle(), operand.bytes);

  const Location start = held.location();
  if (std::all_of(element.begin(), element.end(), [&](std::byte byte) { return byte == element[0]; }))
    return device->fill(start, element[0], operand.bytes, stream);
  Staging::write(*device, start, seed, stream, [&](void* staged) { fill_on_host(staged, seed); });
  repeat(seed, operand.bytes, unlimited,
         [&](std::size_t to, std::size_t length) { device->copy(start + to, start, length, stream); });
}

void zero_from(std::size_t offset, const Operand& operand, const AllocateOptions& options) {
  constexpr std::byte zero{0};
  if (options.zeroed)
    fill_operand(operand.part(offset, unlimited, 1), {&zero, 1}, options.stream.value_or(Stream()));
}

}  // namespace

UntypedBuffer::UntypedBuffer(std::shared_ptr<AllocatorInterface> allocator, std::size_t bytes,
                             const AllocateOptions& options)
    : allocator_(std::move(allocator)),
      handle_(require(allocator_).make_handle(bytes, options)),
      bytes_(bytes),
      alignment_(options.alignment) {}

UntypedBuffer::UntypedBuffer(std::shared_ptr<AllocatorInterface> allocator, Handle&& handle,
                             std::size_t element_size)
    : allocator_(std::move(allocator)), bytes_(handle.size() / element_size * element_size) {
  if (!require(allocator_).is_bound(handle) && handle)
    HandleAccess::engine(*allocator_)
        .reporter()
        .throw_misuse(ErrorCode::foreign_handle, "the Handle belongs to another allocator");
  if (handle) alignment_ = Block::of(handle)->alignment();
  handle_ = std::move(handle);
}

UntypedBuffer::UntypedBuffer(std::shared_ptr<AllocatorInterface> allocator, void* outside, std::size_t bytes,
                             std::function<void(void*)> deleter)
    : allocator_(std::move(allocator)), bytes_(bytes) {
  if (outside == nullptr && bytes != 0)
    throw Error(ErrorCode::invalid_argument, "the memory to wrap is null");
  if (allocator_ != nullptr && bytes != 0) allocator_->backend()->check_outside_memory(outside, bytes);
  wrapped_ = std::make_shared<OutsideMemory>(allocator_, outside);
  wrapped_->adopt(std::move(deleter));  // Last, so that after a failure the memory is still the caller's.
}

Operand UntypedBuffer::operand() const {
  if (!edit_.expired())
    throw Error(ErrorCode::being_edited,
                "the Buffer cannot be used until the view from its edit() ends: close that first");
  if (wrapped_ != nullptr)
    return {.wrapped = wrapped_.get(), .location = {wrapped_->address()}, .bytes = bytes_};
  return {.binding = Block::of(handle_), .bytes = bytes_};
}

void UntypedBuffer::resize(std::size_t bytes, const AllocateOptions& options) {
  const bool is_aligned = !handle_ || options.alignment <= Block::of(handle_)->alignment();
  if (bytes > capacity() || !is_aligned) return rehouse(allocator_, bytes, options);
  Operand resized = operand();
  resized.bytes = bytes;
  resized.after_all_uses = true;
  // The stream is ordered as if the elements had moved, so that no program works only below the capacity.
  const HeldOperand held(resized, options.stream);
  if (bytes > bytes_) zero_from(bytes_, resized, options);
  if (!options.stream && held.device() != nullptr) held.device()->synchronize({});
  bytes_ = bytes;
}

void UntypedBuffer::rehouse(std::shared_ptr<AllocatorInterface> allocator, std::size_t bytes,
                            const AllocateOptions& options) {
  Engine& engine = HandleAccess::engine(require(allocator));
  engine.supply().check_request(bytes, {options.alignment});
  AllocateOptions wanted{.alignment = std::max(options.alignment, alignment_),
                         .stream = options.stream,
                         .pool = options.pool,
                         .user_word = handle_ ? user_word_of(*Block::of(handle_)) : options.user_word};
  if (const Block* const block = Block::of(handle_);
      !wanted.pool && block != nullptr && &block->engine() == &engine) {
    const Lock lock(engine.lock());
    wanted.pool = engine.pools().named_of(*block).name;
  }
  Operand from = operand();
  from.after_all_uses = true;
  UntypedBuffer fresh(std::move(allocator), bytes, wanted);
  Operand to = fresh.operand();
  to.stream = options.stream.value_or(Stream());
  const std::size_t kept = std::min(bytes, bytes_);
  copy_bytes(to, from, kept);
  zero_from(kept, to, options);
  if (!options.stream) fresh.allocator_->backend()->synchronize({});
  swap(fresh);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the elements.
void UntypedBuffer::fill(std::span<const std::byte> element, Stream stream) {
  Operand elements = operand();
  elements.after_all_uses = device_of(elements) == nullptr;  // The host has no stream to come after them.
  fill_operand(elements, element, stream);
}

void UntypedBuffer::swap(UntypedBuffer& other) noexcept {
  std::swap(allocator_, other.allocator_);
  std::swap(handle_, other.handle_);
  std::swap(wrapped_, other.wrapped_);
  std::swap(edit_, other.edit_);
  std::swap(bytes_, other.bytes_);
  std::swap(alignment_, other.alignment_);
}

}  // namespace berth::detail
