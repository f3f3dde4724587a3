#include "backends/tiers/codecs.hpp"

#include <new>

#include "backends/support/driver_library.hpp"

namespace berth::detail {
namespace {

class Lz4 final : public Codec {
 public:
  Lz4() {
    const DriverLibrary library("liblz4.so.1",
                                "Install LZ4, which on Debian is liblz4-1, or use another tier.");
    library.bind(compress_, "LZ4_compress_default");
    library.bind(decompress_, "LZ4_decompress_safe");
  }

  std::size_t compress(std::span<std::byte> to, std::span<const std::byte> from) override {
    return static_cast<std::size_t>(call(compress_, to, from));
  }
  bool decompress(std::span<std::byte> to, std::span<const std::byte> from) override {
    return call(decompress_, to, from) == std::ssize(to);
  }

 private:
  using Function = int(const char* from, char* to, int from_bytes, int to_bytes);

  static int call(Function* function, std::span<std::byte> to, std::span<const std::byte> from) {
    return function(reinterpret_cast<const char*>(from.data()), reinterpret_cast<char*>(to.data()),
                    static_cast<int>(from.size()), static_cast<int>(to.size()));
  }

  Function* compress_ = nullptr;
  Function* decompress_ = nullptr;
};

class Zstd final : public Codec {
 public:
  Zstd() {
    const DriverLibrary library("libzstd.so.1",
                                "Install Zstandard, which on Debian is libzstd1, or use another tier.");
    library.bind(compress_, "ZSTD_compressCCtx");
    library.bind(decompress_, "ZSTD_decompressDCtx");
    compressor_ = make_context(library, "ZSTD_createCCtx", "ZSTD_freeCCtx");
    decompressor_ = make_context(library, "ZSTD_createDCtx", "ZSTD_freeDCtx");
  }

  std::size_t compress(std::span<std::byte> to, std::span<const std::byte> from) override {
    const std::size_t bytes =
        compress_(compressor_.get(), to.data(), to.size(), from.data(), from.size(), level);
    return bytes <= to.size() ? bytes : 0;  // An error's code is a huge number.
  }
  bool decompress(std::span<std::byte> to, std::span<const std::byte> from) override {
    return decompress_(decompressor_.get(), to.data(), to.size(), from.data(), from.size()) == to.size();
  }

 private:
  /// The fastest that still codes single bytes by their frequency, which is all that floats offer.
  static constexpr int level = 1;

  static std::shared_ptr<void> make_context(const DriverLibrary& library, const char* maker,
                                            const char* freer) {
    void* (*make)() = nullptr;
    std::size_t (*free)(void*) = nullptr;
    library.bind(make, maker);
    library.bind(free, freer);
    void* const context = make();
    if (context == nullptr) throw std::bad_alloc();
    return {context, free};
  }

  std::size_t (*compress_)(void*, void*, std::size_t, const void*, std::size_t, int) = nullptr;
  std::size_t (*decompress_)(void*, void*, std::size_t, const void*, std::size_t) = nullptr;
  std::shared_ptr<void> compressor_;
  std::shared_ptr<void> decompressor_;
};

}  // namespace

std::unique_ptr<Codec> make_lz4() { return std::make_unique<Lz4>(); }
std::unique_ptr<Codec> make_zstd() { return std::make_unique<Zstd>(); }

}  // namespace berth::detail
