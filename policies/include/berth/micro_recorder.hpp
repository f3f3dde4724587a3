#pragma once

#include <berth/micro.hpp>

// NOLINTBEGIN(modernize-*): it is C++11, for toolchains that may have only the C library.
namespace berth {
namespace detail {

class MicroRecording : MicroListener {
 public:
  using Print = void (*)(const char* text);

  MicroRecording(const MicroRecording&) = delete;
  MicroRecording& operator=(const MicroRecording&) = delete;

 protected:
  MicroRecording(micro::Allocator& arena, Print print, size_t* offsets)
      : MicroListener{[](MicroListener& self, MicroEvent event, size_t offset, size_t value,
                         size_t alignment) {
          static_cast<MicroRecording&>(self).note(event, offset, value, alignment);
        }},
        arena_(arena),
        print_(print),
        offsets_(offsets) {}
  ~MicroRecording() {
    if (arena_.listener_ == this) arena_.listener_ = nullptr;
  }

  void start() {
    const MicroLayout<MicroRecord>& layout = arena_.layout_;
    print_number("\n# berth-recording 1\n# backend host\n# alignment ", layout.unit);
    print_number("\n# policy micro:capacity=", layout.capacity);
    print_number("\n# capacity ", layout.capacity);
    if (layout.count != 0) print_number("\n# earlier-blocks ", layout.count);
    print_("\n# moves on\nop,id,bytes,stream,alignment\n");
    for (size_t id = 0; id != arena_.max_blocks_; ++id) offsets_[id] = unused;
    for (const MicroRecord* record = layout.records; record != layout.records + layout.count; ++record) {
      note(MicroEvent::alloc, record->offset, record->size, size_t{1} << record->alignment_log2);
      if (record->owner != nullptr || record->pins != 0) note(MicroEvent::bind, record->offset, 0, 0);
      for (unsigned pin = 0; pin != record->pins; ++pin) note(MicroEvent::pin, record->offset, 0, 0);
    }
    arena_.listener_ = this;
  }

 private:
  static constexpr size_t unused = SIZE_MAX;

  void note(MicroEvent event, size_t offset, size_t value, size_t alignment) {
    static const char* const words[] = {"alloc,", "free,",  "bind,", "unbind,",
                                        "pin,",   "unpin,", "oom,",  "rebalance,"};
    size_t id = 0;
    if (event != MicroEvent::oom && event != MicroEvent::rebalance) {
      while (offsets_[id] != (event == MicroEvent::alloc ? size_t{unused} : offset)) ++id;
      offsets_[id] = event == MicroEvent::free ? size_t{unused} : event == MicroEvent::move ? value : offset;
    }
    if (event == MicroEvent::move) return;  // A replay makes its own.
    print_number(words[static_cast<size_t>(event)], id);
    const bool has_bytes = event == MicroEvent::rebalance ? value != SIZE_MAX : value != 0;
    has_bytes ? print_number(",", value) : print_(",");
    alignment > arena_.layout_.unit ? print_number(",0,", alignment) : print_(",0,");
    print_("\n");
  }

  /// `printf` would take more flash than the arena does.
  void print_number(const char* before, size_t number) {
    char digits[3 * sizeof number + 1] = {};
    char* first = digits + sizeof digits - 1;
    do {
      *--first = static_cast<char>('0' + number % 10);
    } while ((number /= 10) != 0);
    print_(before);
    print_(first);
  }

  micro::Allocator& arena_;
  Print print_;
  size_t* offsets_;  ///< Of each block, by its id in the trace.
};

}  // namespace detail

namespace micro {

/// Prints an arena's calls for as long as it lasts, as a recording for `berth fit`. Make it before the first
/// block: it prints those that are live already, but not how they came to their places. An arena has one
/// recorder at a time, and must outlive it.
template <size_t MaxBlocks>
class Recorder : detail::MicroRecording {
 public:
  /// `print` gets the text piece by piece, and must not use the arena.
  template <size_t Alignment>
  Recorder(BufferArena<MaxBlocks, Alignment>& recorded, void (*print)(const char* text))
      : MicroRecording(recorded, print, offsets_by_id_) {
    start();
  }

 private:
  size_t offsets_by_id_[MaxBlocks];
};

}  // namespace micro
}  // namespace berth
// NOLINTEND(modernize-*)
