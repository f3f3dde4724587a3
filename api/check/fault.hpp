#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace berth::detail {

/// A plan to fail one of the calls that the library makes. Only calls within an `Armed` scope count.
class Fault {
 public:
  enum class Kind : std::uint8_t {
    backend_once,
    backend_lasting,  ///< That function goes on failing until the scope ends.
    refusal,          ///< The backend has no memory, once.
    device_lost,      ///< That call and all later ones say so.
    heap_once,        ///< These two need a program whose `operator new` asks `strikes_heap`.
    heap_lasting,
  };

  /// Makes this thread's calls count for `fault`, or with null for none.
  class Armed {
   public:
    explicit Armed(Fault* fault) noexcept;
    Armed(const Armed&) = delete;
    Armed& operator=(const Armed&) = delete;
    ~Armed();

   private:
    Fault* fault_;
    Fault* outer_;
  };

  /// Marks a call of the real backend, whose driver may use the heap too.
  class InBackend {
   public:
    InBackend() noexcept;
    InBackend(const InBackend&) = delete;
    InBackend& operator=(const InBackend&) = delete;
    ~InBackend();
  };

  static constexpr std::string_view planned_failure = "a planned failure of ";

  /// `position` counts from 0.
  Fault(Kind kind, std::size_t position) noexcept : kind_(kind), position_(position) {}

  /// Throws `Error` if this call of the backend is to fail.
  static void strike_backend(std::string_view call);
  [[nodiscard]] static bool plans_a_loss() noexcept;
  [[nodiscard]] static bool strikes_segment() noexcept;
  /// Within a backend only a caller that `is_own_code` counts, since no driver expects an exception.
  [[nodiscard]] static bool strikes_heap(bool is_own_code) noexcept;

  [[nodiscard]] Kind kind() const noexcept { return kind_; }
  [[nodiscard]] std::size_t strikes() const noexcept { return strikes_; }
  /// Such as "backend call 7 (record) fails once".
  [[nodiscard]] std::string describe() const;

 private:
  [[nodiscard]] bool strikes(std::string_view call) noexcept;

  Kind kind_;
  std::size_t position_;
  std::size_t calls_ = 0;
  std::size_t strikes_ = 0;
  std::string_view struck_call_;
  bool is_lasting_ = false;
};

}  // namespace berth::detail
