#include "tests/cuda/stand_in/shared_file.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

namespace berth::stand_in {
namespace {

bool write_at(int descriptor, const void* bytes, std::size_t count, std::size_t offset) {
  return std::cmp_equal(pwrite(descriptor, bytes, count, static_cast<off_t>(offset)), count);
}

void map_fixed(std::byte* contents, const SharedFile::Label& label, int flags, int descriptor) {
  if (contents == nullptr) return;
  require(mmap(contents - label.offset, label.offset + label.size, PROT_READ | PROT_WRITE, MAP_FIXED | flags,
               descriptor, 0) != MAP_FAILED,
          out_of_memory, "more mappings than the host allows");
}

}  // namespace

SharedFile::SharedFile(Label label, const std::byte* contents)
    : descriptor_(memfd_create("stand-in", MFD_CLOEXEC)), label_(label) {
  struct stat status {};
  const bool is_open = fstat(descriptor_, &status) == 0;
  label_.id = status.st_ino;
  const bool is_written =
      is_open && (contents == nullptr || write_at(descriptor_, contents, label.size, label.offset)) &&
      write_at(descriptor_, &label_, sizeof(label_), label.offset + label.size);
  if (is_open && !is_written) close(descriptor_);
  require(is_written, out_of_memory, "more shared memory than the host allows");
}

SharedFile::SharedFile(int descriptor) : descriptor_(descriptor) {
  constexpr off_t label_bytes = sizeof(Label);
  struct stat status {};
  const bool is_open = fstat(descriptor, &status) == 0;
  const bool is_labelled =
      is_open && pread(descriptor, &label_, sizeof(label_), status.st_size - label_bytes) == label_bytes &&
      label_.id == status.st_ino;
  if (is_open && !is_labelled) close(descriptor);
  require(is_labelled, invalid_value, "an import of what is not exported");
}

SharedFile::~SharedFile() { close(descriptor_); }

void SharedFile::map_over(std::byte* contents) const { map_fixed(contents, label_, MAP_SHARED, descriptor_); }

void SharedFile::unmap_from(std::byte* contents) const {
  map_fixed(contents, label_, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

}  // namespace berth::stand_in
