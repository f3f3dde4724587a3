#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <berth/check.hpp>

#include "api/check/fault.hpp"

namespace berth::detail {

/// Thrown to end a rule early.
struct RuleEnded : std::exception {
  explicit RuleEnded(check::Verdict reached) : verdict(std::move(reached)) {}
  [[nodiscard]] const char* what() const noexcept override { return verdict.message.c_str(); }
  check::Verdict verdict;
};

[[noreturn]] void fail_rule(std::string message);
[[noreturn]] inline void skip_rule(const char* why) { throw RuleEnded({check::Outcome::skipped, why}); }

inline void require(bool holds, const char* otherwise) {
  if (!holds) fail_rule(otherwise);
}

void require_equal(std::size_t found, std::size_t expected, const char* name);

/// Requires that `call` throws with this code.
void require_error(ErrorCode expected, const std::function<void()>& call);

/// Runs `body`, and turns whatever it throws into a verdict.
[[nodiscard]] check::Verdict verdict_of(const std::function<void()>& body);

/// One run of a rule: the subject's allocator, and what its error handler hears.
class Trial {
 public:
  static constexpr std::size_t usual_capacity = 64_MiB;

  /// `fault` is armed while the allocator is made.
  explicit Trial(const check::Subject& subject, std::size_t capacity = usual_capacity,
                 Fault* fault = nullptr);

  [[nodiscard]] const check::Subject& subject() const noexcept { return subject_; }
  [[nodiscard]] AllocatorInterface& memory() const noexcept { return *memory_; }
  [[nodiscard]] const BackendTraits& backend() const noexcept { return memory_->backend()->traits(); }
  /// Another like `memory`.
  [[nodiscard]] std::shared_ptr<AllocatorInterface> make_allocator(Fault* fault = nullptr) const;
  void drop_allocator() noexcept { memory_.reset(); }

  /// Skips the rule if there is no limit to reach.
  void need_capacity() const;
  /// The largest of a few shares of the capacity that a fresh allocator serves as one block, or 0.
  [[nodiscard]] std::size_t largest_fresh_block() const;
  /// Requires that such a block fits again, now that all is freed.
  void require_room_for(std::size_t bytes) const;

  /// Requires that the error handler has heard just this since the last call.
  void require_report(ErrorCode expected);
  void require_no_report();
  void forget_reports();
  /// Requires that nothing is live, and that the allocator ends in silence.
  void finish();

 private:
  /// Shared with the handler, since Handles may keep the allocator beyond the trial.
  struct Reports {
    std::mutex mutex;
    std::vector<Error> errors;
  };

  const check::Subject& subject_;
  std::size_t capacity_;
  std::shared_ptr<Reports> reports_ = std::make_shared<Reports>();
  std::shared_ptr<AllocatorInterface> memory_;
};

[[nodiscard]] std::shared_ptr<Backend> backend_of(const check::Subject& subject);
/// The subject's policy with this capacity, unless it is to have none.
[[nodiscard]] Spec spec_of(const check::Subject& subject, std::size_t capacity);
[[nodiscard]] bool works_on_its_backend(const check::Subject& subject);
/// A policy may refuse one that is small or odd.
[[nodiscard]] bool takes_capacity(const check::Subject& subject, std::size_t capacity);

/// Throws `Error` if a spec is wrong, or the backend is too small for the rules.
void validate(const check::Subject& subject);

}  // namespace berth::detail
