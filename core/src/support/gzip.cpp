#include "core/internal/gzip.hpp"

#include <dlfcn.h>

#include <array>
#include <cassert>
#include <cstdint>
#include <memory>
#include <new>

#include <berth/error.hpp>

// The formats are those of RFC 1950, 1951 and 1952.

namespace berth::detail {
namespace {

void append_little_endian(std::string& to, std::uint64_t number, int bytes) {
  for (; bytes != 0; --bytes, number >>= 8U) to += static_cast<char>(number);
}

}  // namespace

Gzip::Gzip() : zlib_(dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL)) {
  if (zlib_ == nullptr) throw Error(ErrorCode::unavailable, "a gzipped file needs libz.so.1: install zlib");
  compress_ = reinterpret_cast<decltype(compress_)>(dlsym(zlib_, "compress"));
  crc32_ = reinterpret_cast<decltype(crc32_)>(dlsym(zlib_, "crc32"));
}

std::string Gzip::stored(std::string_view text) const {
  assert(text.size() <= UINT16_MAX);
  std::string last_block = "\x01";
  append_little_endian(last_block, text.size(), 2);
  append_little_endian(last_block, ~text.size(), 2);
  return member(last_block.append(text), text);
}

std::string Gzip::compressed(std::string_view text) const {
  Length size = text.size() + text.size() / 8 + 64;
  std::string wrapped(size, '\0');
  if (compress_(wrapped.data(), &size, text.data(), text.size()) != 0) throw std::bad_alloc();
  // zlib's own format has two bytes before the data, and four after.
  return member(std::string_view(wrapped).substr(2, size - 6), text);
}

std::optional<std::string> Gzip::read(const std::string& path, std::size_t most_bytes) const {
  const auto open = reinterpret_cast<void* (*)(const char*, const char*)>(dlsym(zlib_, "gzopen"));
  const auto take = reinterpret_cast<int (*)(void*, void*, unsigned)>(dlsym(zlib_, "gzread"));
  const auto close = reinterpret_cast<int (*)(void*)>(dlsym(zlib_, "gzclose"));
  std::unique_ptr<void, int (*)(void*)> file(open(path.c_str(), "rbe"), close);
  std::string text;
  std::array<char, 4096> piece{};
  int count = 0;
  while (text.size() <= most_bytes && (count = take(file.get(), piece.data(), piece.size())) > 0)
    text.append(piece.data(), static_cast<std::size_t>(count));
  // Only closing it tells of data that is cut short.
  return count >= 0 && close(file.release()) == 0 ? std::optional(std::move(text)) : std::nullopt;
}

std::string Gzip::member(std::string_view deflated, std::string_view text) const {
  std::string bytes("\x1f\x8b\x08\0\0\0\0\0\0\x03", 10);
  bytes += deflated;
  append_little_endian(bytes, crc32_(0, text.data(), static_cast<unsigned>(text.size())), 4);
  append_little_endian(bytes, text.size(), 4);
  return bytes;
}

}  // namespace berth::detail
