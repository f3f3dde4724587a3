#include "bench/trace/utf16.hpp"

#include <iconv.h>

#include <cerrno>
#include <cstdint>

#include "bench/trace/trace.hpp"

namespace berth::bench {

const char* Utf16Decoder::encoding_of(std::string_view head) noexcept {
  if (head.size() < 2 || head[0] == head[1]) return nullptr;
  // With no BOM, a header's first letter has a zero byte beside it.
  if (head.starts_with("\xff\xfe") || head[1] == '\0') return "UTF-16LE";
  return head.starts_with("\xfe\xff") || head[0] == '\0' ? "UTF-16BE" : nullptr;
}

Utf16Decoder::Utf16Decoder(const char* encoding, std::string_view head) : undecoded_(head) {
  void* const converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw TraceError("it is UTF-16 text, which this system cannot convert; save it as UTF-8");
  converter_.reset(converter, iconv_close);
}

std::size_t Utf16Decoder::fill(std::span<char> space, const Source& source) {
  constexpr std::size_t piece = 1U << 18U;
  char* out = space.data();
  std::size_t room = space.size();
  for (;;) {
    char* in = undecoded_.data();
    std::size_t left = undecoded_.size();
    const int fault = iconv(converter_.get(), &in, &left, &out, &room) == ~std::size_t{0} ? errno : 0;
    undecoded_.erase(0, undecoded_.size() - left);
    if (fault == E2BIG) break;
    undecoded_.resize(left + piece);
    undecoded_.resize(left + source(std::span(undecoded_).subspan(left)));
    const bool has_ended = undecoded_.size() == left;
    if (fault == EILSEQ || (has_ended && left != 0))
      throw TraceError("it starts as UTF-16 text, but is damaged or is no text; save it again as UTF-8");
    if (has_ended) break;
  }
  return space.size() - room;
}

}  // namespace berth::bench
