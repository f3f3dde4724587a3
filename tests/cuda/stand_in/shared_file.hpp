#pragma once

#include <cstddef>
#include <cstdint>

#include "tests/cuda/stand_in/failure.hpp"

namespace berth::stand_in {

/// Holds the contents of device memory that processes share. Each maps it over the place where it keeps them.
class SharedFile {
 public:
  /// What an importer must know. It is stored after the contents.
  struct Label {
    std::uint64_t id = 0;  ///< No other file's is the same.
    Device device = 0;
    std::size_t size = 0;
    std::size_t offset = 0;  ///< Of the contents.
    bool is_rdma_capable = false;
  };

  /// `contents` may be null. The label's `id` is chosen here.
  SharedFile(Label label, const std::byte* contents);
  /// Takes over a descriptor. Refuses one that is of no such file.
  explicit SharedFile(int descriptor);
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  /// From now on, the bytes at `contents` are the file's. Null is ignored.
  void map_over(std::byte* contents) const;
  /// Puts private memory there again.
  void unmap_from(std::byte* contents) const;

  [[nodiscard]] const Label& label() const noexcept { return label_; }
  [[nodiscard]] int descriptor() const noexcept { return descriptor_; }

 private:
  int descriptor_;
  Label label_;
};

}  // namespace berth::stand_in
