// Tells Berth which of PyTorch's tensors can spill, when they are used, and for a recording where they come
// from. It is compiled at first use, against the user's own PyTorch. This file has what Python calls.

#include <c10/core/CPUAllocator.h>

#include "operator_hook.hpp"
#include "origin_watch.hpp"
#include "saved_storages.hpp"
#include "team.hpp"

namespace berth::spill_shim {
namespace {

/// Never destroyed: graphs end during exit.
SavedStorages& saved() {
  static auto* const storages = new SavedStorages;
  return *storages;
}

thread_local std::string failure;

[[noreturn]] void raise(berth_torch_result result, const char* message) {
  if (result == BERTH_TORCH_OUT_OF_MEMORY) C10_THROW_ERROR(OutOfMemoryError, message);
  C10_THROW_ERROR(Error, message);
}

/// No exception may pass into ctypes. `call` returns whether it had anything to do.
template <class Call>
berth_torch_result for_python(Call call) noexcept try {
  return call() ? BERTH_TORCH_DONE : BERTH_TORCH_PASS;
} catch (const c10::Error& error) {
  failure = error.what_without_backtrace();
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ? BERTH_TORCH_OUT_OF_MEMORY
                                                                       : BERTH_TORCH_FAILED;
} catch (const std::exception& error) {
  failure = error.what();
  return BERTH_TORCH_FAILED;
}

template <class Call>
berth_torch_result with_storage_of(const c10::TensorImpl* tensor, Call call) noexcept {
  return for_python([&] {
    c10::StorageImpl* const storage = storage_of(*tensor);
    return storage != nullptr && call(*storage);
  });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* berth_spill_failure() { return failure.c_str(); }

void berth_spill_start(const berth_torch_spill_calls* calls) {
  berth = calls;
  Team::prepare_for_forks();
  berth->start(
      raise, [] { saved().bind_all(); }, Team::run);
}

berth_torch_result berth_spill_hook_operators() {
  return for_python([] { return OperatorHook::install_all(), true; });
}

void berth_spill_watch_origins(const berth_torch_origin_calls* calls) { OriginWatch::set(calls); }

void berth_spill_note_optimizer_state(const c10::TensorImpl* const* tensors, std::size_t count) {
  for (std::size_t index = 0; index < count; ++index)
    OriginWatch::set_category(*tensors[index], BERTH_TORCH_OPTIMIZER_STATE);
}

berth_torch_result berth_spill_save(const c10::TensorImpl* tensor) {
  return with_storage_of(tensor, [](c10::StorageImpl& storage) { return saved().save(storage); });
}

berth_torch_result berth_spill_unpack(const c10::TensorImpl* tensor) {
  return with_storage_of(tensor, [](c10::StorageImpl& storage) { return saved().unpack(storage), true; });
}

berth_torch_result berth_spill_release(const c10::TensorImpl* tensor) {
  return with_storage_of(tensor, [](c10::StorageImpl& storage) { return saved().release(storage), true; });
}

berth_torch_result berth_spill_name(const c10::TensorImpl* tensor) {
  return with_storage_of(tensor, [](c10::StorageImpl& storage) { return NamedStorage::name(storage), true; });
}

berth_torch_result berth_spill_is_named(const c10::TensorImpl* tensor) {
  return with_storage_of(tensor,
                         [](c10::StorageImpl& storage) { return NamedStorage::of(storage) != nullptr; });
}

/// Gives an empty storage the start of a file.
berth_torch_result berth_spill_map_file(c10::StorageImpl* storage, const char* path, std::size_t bytes) {
  return for_python([&] {
    void* const block = berth->map_file(path, bytes);
    if (block == nullptr) return false;
    storage->set_data_ptr_noswap({block, block, c10::GetCPUAllocator()->raw_deleter(), c10::kCPU});
    storage->set_nbytes(bytes);
    return true;
  });
}

/// Unless it fails, `berth_spill_end_kernel` must follow. `writes` has a flag for each tensor.
berth_torch_result berth_spill_begin_kernel(RunningOperator** kernel, const c10::TensorImpl* const* tensors,
                                            const char* writes, std::size_t count) {
  return for_python([&] {
    auto running = std::make_unique<RunningOperator>("of a compiled kernel");
    for (std::size_t index = 0; index < count; ++index)
      running->add(*tensors[index], writes[index] != 0, writes[index] != 0);
    running->fetch();
    *kernel = running.release();
    return true;
  });
}

berth_torch_result berth_spill_end_kernel(RunningOperator* kernel) {
  return for_python([&] { return std::unique_ptr<RunningOperator>(kernel)->end(), true; });
}
}
#pragma GCC visibility pop

}  // namespace berth::spill_shim
