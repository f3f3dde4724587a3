#include "bench/trace/foreign_formats.hpp"

#include <array>

#include "bench/trace/trace.hpp"

namespace berth::bench {
namespace {

struct Signature {
  std::string_view bytes;
  std::string_view meaning;
  std::size_t offset = 0;

  [[nodiscard]] bool is_in(std::string_view head) const noexcept {
    return head.size() > offset && head.substr(offset).starts_with(bytes);
  }
};

constexpr std::array wrappings{
    Signature{"version https://git-lfs", "a Git LFS pointer, not the trace; fetch that with 'git lfs pull'"},
    Signature{"PK\x03\x04",
              "a zip archive, such as a workbook or the output of torch.save; export or unpack the trace"},
    Signature{"ustar", "a tar archive; unpack it, and name its files or their folder", 257},
    Signature{"7z\xbc\xaf", "a 7-Zip archive; unpack it"},
    Signature{"Rar!\x1a", "a RAR archive; unpack it"},
    Signature{"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"},
    Signature{"\x1f\x8b", "gzipped twice; unzip it once"},
    Signature{"\x28\xb5\x2f\xfd", "compressed with Zstandard; unpack it, or use gzip"},
    Signature{"\3757zXZ", "compressed with xz; unpack it, or use gzip"},
    Signature{"BZh", "compressed with bzip2; unpack it, or use gzip"},
    Signature{"\x04\x22\x4d\x18",
              "compressed with LZ4, as a capture of memray is; if it is a trace, unpack it"},
    Signature{"(dp", "a pickle of protocol 0; save it with protocol 2 or later"},
    Signature{"}q", "a pickle of protocol 1; save it with protocol 2 or later"},
    Signature{"<!DOCTYPE", "a web page; download the raw file"},
};

constexpr std::array other_kinds{
    Signature{{"memray\0", 7}, "a capture of memray"},
    Signature{"SQLite format 3", "an SQLite database, such as Nsight Systems and rocprof export"},
    Signature{"NVIDIA Tegra Profiler Report", "a report of Nsight Systems"},
    Signature{"heap profile:", "a heap profile of tcmalloc"},
    Signature{"heap_v2/", "a heap profile of jemalloc"},
    Signature{"desc: ", "a profile of Valgrind's Massif"},
    Signature{"PAR1", "a Parquet file"},
    Signature{"\x89HDF", "an HDF5 file"},
    Signature{"\x93NUMPY", "a NumPy array"},
    Signature{"GGUF", "a model in GGUF"},
    Signature{"TFL3", "a model for TensorFlow Lite", 4},
    Signature{{"\0\0\0\0{\"", 6}, "a model in safetensors", 4},
    Signature{"\177ELF", "a program, a library or a core dump"},
    Signature{"%PDF", "a PDF document"},
    Signature{"\x89PNG", "a PNG image"},
    Signature{"<?xml", "XML"},
    Signature{"<html", "a web page"},
    Signature{"<!doctype", "a web page"},
};

}  // namespace

void refuse_foreign_format(std::string_view head) {
  for (const Signature& wrapping : wrappings) {
    if (wrapping.is_in(head)) throw TraceError("it is " + std::string(wrapping.meaning));
  }
  for (const Signature& kind : other_kinds) {
    if (kind.is_in(head))
      throw NotATrace("it is " + std::string(kind.meaning) + ". " + std::string(known_formats));
  }
}

}  // namespace berth::bench
