#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/TensorBase.h>
#include <c10/util/SmallVector.h>

#include <list>

#include "named_storages.hpp"

namespace berth::spill_shim {

/// Null unless the tensor has bytes of its own on the host or a GPU.
[[nodiscard]] inline c10::StorageImpl* storage_of(const c10::TensorImpl& tensor) {
  const bool is_plain = (tensor.is_cpu() || tensor.is_cuda()) && !tensor.has_symbolic_sizes_strides() &&
                        !tensor.is_python_dispatch() && tensor.numel() != 0;
  return is_plain ? tensor.unsafe_storage().unsafeGetStorageImpl() : nullptr;
}

/// Keeps the arguments of an operator, or of a compiled kernel, in memory while it runs.
class RunningOperator {
 public:
  /// `name` outlasts it.
  explicit RunningOperator(const char* name) { berth->begin_operator(name, at::get_num_threads()); }
  RunningOperator(const RunningOperator&) = delete;
  RunningOperator& operator=(const RunningOperator&) = delete;
  ~RunningOperator() {
    if (!has_ended_) berth->end_operator(true);
  }

  /// In place a checksum shows what has been written, and `writes` is only a hint. Elsewhere `may_write`
  /// counts.
  void add(const c10::TensorImpl& tensor, bool writes, bool may_write) {
    c10::StorageImpl* const storage = storage_of(tensor);
    if (storage == nullptr) return;
    if (std::shared_ptr<NamedStorage> named = NamedStorage::of(*storage)) {
      named_.emplace_back(std::move(named), may_write);
    } else if (tensor.is_cpu()) {
      add_in_place(tensor, *storage, writes);
    }
  }

  /// Call it once all arguments have been added.
  void fetch() const {
    if (!uses_.empty()) berth->use(uses_.data(), uses_.size());
    if (!named_.empty()) named_.back().fetch_next();
  }

  /// Throws if the operator has needed more than the capacity.
  void end() {
    has_ended_ = true;
    berth->end_operator(false);
  }

 private:
  void add_in_place(const c10::TensorImpl& tensor, c10::StorageImpl& storage, bool writes) {
    const c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
    // A tensor from a mapped file has a storage of its own, inside the file's block.
    const bool has_own_block = data.get() == data.get_context();
    if (has_own_block && storage.nbytes() < berth->least_bytes) return;
    // `numpy()` marks a storage so for good, and the view holds it for as long as that lives.
    const bool is_exposed =
        has_own_block && !storage.resizable() && c10::raw::intrusive_ptr::use_count(&storage) > 1;
    const auto [offset, bytes] =
        tensor.is_nested() ? std::pair(std::size_t{0}, storage.nbytes()) : extent_of(tensor);
    uses_.push_back(
        {data.get(), static_cast<const std::byte*>(data.get()) + offset, bytes, writes, is_exposed});
  }

  [[nodiscard]] static std::pair<std::size_t, std::size_t> extent_of(const c10::TensorImpl& tensor) {
    const c10::IntArrayRef sizes = tensor.sizes();
    const c10::IntArrayRef strides = tensor.strides();
    std::int64_t elements = 1;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) elements += (sizes[axis] - 1) * strides[axis];
    const std::size_t item = tensor.dtype().itemsize();
    return {static_cast<std::size_t>(tensor.storage_offset()) * item,
            static_cast<std::size_t>(elements) * item};
  }

  c10::SmallVector<berth_torch_use, 8> uses_;
  std::list<NamedStorage::Use> named_;
  bool has_ended_ = false;
};

}  // namespace berth::spill_shim
