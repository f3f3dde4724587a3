#include "api/c/boundary.hpp"
#include "core/internal/failure_note.hpp"

namespace berth::detail::c {
namespace {

[[gnu::cold, gnu::noinline]] berth_status status_of_failed_free() noexcept {
  return FailureNote::latest().code;
}

}  // namespace

BERTH_BEGIN_API
extern "C" {

berth_status berth_allocate(berth_allocator* allocator, size_t bytes, const berth_allocate_options* options,
                            void** block) {
  return produce(block, [&] {
    return with_options(
        options, [&](const AllocateOptions& read) { return memory_of(allocator).allocate(bytes, read); });
  });
}

void* berth_try_allocate(berth_allocator* allocator, size_t bytes, const berth_allocate_options* options) {
  void* block = nullptr;
  guarded([&] {
    block = with_options(
        options, [&](const AllocateOptions& read) { return memory_of(allocator).try_allocate(bytes, read); });
  });
  return block;
}

berth_status berth_reallocate(berth_allocator* allocator, void** block, size_t bytes,
                              const berth_allocate_options* options) {
  return guarded([&] {
    void*& pointer = given(block, "pointer to the block");
    pointer = with_options(options, [&](const AllocateOptions& read) {
      return memory_of(allocator).reallocate(pointer, bytes, read);
    });
  });
}

berth_status berth_try_resize(berth_allocator* allocator, void* block, size_t bytes, int* is_resized) {
  return produce(is_resized, [&] { return static_cast<int>(memory_of(allocator).try_resize(block, bytes)); });
}

berth_status berth_deallocate(berth_allocator* allocator, void* block) {
  if (block == nullptr) return BERTH_OK;
  if (allocator == nullptr) return guarded([] { throw_null("allocator"); });
  return HandleAccess::deallocate(*allocator->memory, block) != 0 ? BERTH_OK : status_of_failed_free();
}

int berth_owns(const berth_allocator* allocator, const void* block) {
  return static_cast<int>(allocator != nullptr && allocator->memory->owns(block));
}

berth_status berth_size_of(const berth_allocator* allocator, const void* block, size_t* bytes) {
  return produce(bytes, [&] { return memory_of(allocator).size_of(block); });
}

berth_status berth_user_word(const berth_allocator* allocator, const void* block, uintptr_t* word) {
  return produce(word, [&] { return memory_of(allocator).user_word(block); });
}

berth_status berth_set_user_word(berth_allocator* allocator, const void* block, uintptr_t word) {
  return guarded([&] { memory_of(allocator).set_user_word(block, word); });
}

}  // extern "C"
BERTH_END_API
}  // namespace berth::detail::c
