#include "policies/planned/learner.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

namespace berth::detail {
namespace {

/// Bounds the memory and the time of learning. It holds several steps of the largest models.
constexpr std::size_t longest_history = 1U << 19U;
/// A plan is ready within the step after those two, and is taken up at its end.
constexpr std::size_t longest_history_in_a_study = 2 * longest_history;
/// A look takes a pass over the history, so one is made each time that has grown by this share.
constexpr std::size_t look_share = 64;
/// In one call.
constexpr std::size_t most_sizes_compared = 4096;
constexpr std::size_t most_numbers_added = 4096;

}  // namespace

void Learner::note_request(const Request& request) {
  if (requests_.size() >= (study_ != nullptr ? longest_history_in_a_study : longest_history)) reset();
  requests_.push_back({align_up(request.size, alignment_), request.alignment});
  for (std::size_t left = most_numbers_added; left != 0 && numbers_.size() <= request.block; --left)
    numbers_.push_back(0);
  // Until the list reaches a block, that seems to live for good.
  if (request.block < numbers_.size()) numbers_[request.block] = static_cast<std::uint32_t>(requests_.size());
}

void Learner::note_free(BlockId block) noexcept {
  const std::size_t number = block < numbers_.size() ? std::exchange(numbers_[block], 0) : 0;
  if (number != 0) requests_[number - 1].set_lifetime(requests_.size() + 1 - number);
}

void Learner::note_end_of_step() noexcept {
  const std::size_t length = requests_.size() - std::exchange(last_mark_, requests_.size());
  if (length == 0) return;
  bool repeats = 2 * length <= requests_.size();
  // Of a long step, a sample will do: no plan is believed.
  for (std::size_t at = requests_.size() - length; repeats && at < requests_.size();
       at += length / most_sizes_compared + 1)
    repeats = requests_[at].size() == requests_[at - length].size();
  marked_ = repeats ? Repeat{length, std::max(marked_.run, length) + length} : Repeat{};
  if (repeats)
    next_look_ = 0;
  else
    ++changed_steps_;
}

void Learner::start_study(std::size_t least_run) {
  next_look_ = requests_.size() + requests_.size() / look_share + 1;
  // A step that no plan serves well must not be planned over and over.
  if (requests_.size() < planned_at_ + planned_at_ / 4) return;
  studied_at_ = checked_ = requests_.size();
  const Repeat marked = last_mark_ == requests_.size() ? marked_ : Repeat{};
  as_slow_work([&] { study_ = std::make_unique<Study>(requests_, alignment_, marked, least_run); });
}

std::optional<Lesson> Learner::study() {
  // The core may ask several times for one request.
  if (!study_->is_done() && std::exchange(studied_at_, requests_.size()) != requests_.size()) {
    as_slow_work([&] {
      assert(core_ == nullptr || core_->may_block());
      study_->go_on();
    });
  }
  if (study_->has_solved()) planned_at_ = study_->start();
  const bool has_broken_off = study_->has_solved() && !still_repeats();
  if (has_broken_off) study_->give_up();
  if (!study_->is_done()) return std::nullopt;
  std::optional<Lesson> lesson;
  if (study_->script() && !has_broken_off) {
    // In the middle of a step the pool is full, and the arena would stand beside all of it.
    const std::size_t since = requests_.size() - study_->start();
    if (checked_ != requests_.size() || since % study_->repeat().period != 0) return std::nullopt;
    lesson.emplace(Lesson{std::move(*study_->script()), study_->repeat().run + since});
  }
  study_.reset();
  return lesson;
}

bool Learner::still_repeats() noexcept {
  for (const std::size_t end = std::min(requests_.size(), checked_ + most_sizes_compared); checked_ != end;
       ++checked_) {
    if (requests_[checked_].size() != requests_[checked_ - study_->repeat().period].size()) return false;
  }
  return true;
}

void Learner::reset() noexcept {
  study_.reset();
  requests_.clear();
  numbers_.clear();
  marked_ = {};
  last_mark_ = changed_steps_ = next_look_ = planned_at_ = 0;
}

}  // namespace berth::detail
