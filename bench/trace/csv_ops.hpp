#pragma once

#include <array>
#include <string_view>

#include "bench/trace/trace.hpp"

// The words in the `op` column of Berth's CSV.

namespace berth::bench {

/// In the order of `Event::Op`.
inline constexpr std::array<std::string_view, 21> event_words{
    "alloc",    "free",  "resize",     "bind",        "unbind", "pin",     "unpin",
    "use",      "defer", "oom",        "rebalance",   "trim",   "flush",   "mark",
    "grows_to", "pool",  "keep_pages", "share_pages", "sleep",  "discard", "wake"};
static_assert(event_words.size() == static_cast<std::size_t>(Event::Op::wake) + 1);

inline constexpr std::string_view reserved_word = "reserved";
inline constexpr std::string_view frame_word = "frame";
inline constexpr std::string_view stack_word = "stack";
inline constexpr std::string_view step_word = "step";

struct SegmentWord {
  std::string_view word;
  bool is_taken;
  bool is_pages;
};

/// PyTorch's snapshots have the same words.
inline constexpr std::array<SegmentWord, 4> segment_words{{{"segment_alloc", true, false},
                                                           {"segment_free", false, false},
                                                           {"segment_map", true, true},
                                                           {"segment_unmap", false, true}}};

[[nodiscard]] constexpr const SegmentWord* find_segment_word(std::string_view word) noexcept {
  for (const SegmentWord& known : segment_words) {
    if (known.word == word) return &known;
  }
  return nullptr;
}

[[nodiscard]] constexpr std::string_view word_for(const SegmentChange& change) noexcept {
  return segment_words[(change.is_pages ? 2U : 0U) + (change.is_taken ? 0U : 1U)].word;
}

}  // namespace berth::bench
