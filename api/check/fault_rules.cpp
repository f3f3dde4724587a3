#include "api/check/faulty_backend.hpp"
#include "api/check/model.hpp"
#include "api/check/rules.hpp"
#include "core/internal/allocator_access.hpp"

namespace berth::detail {
namespace {

// The work grows with the square of the length, so a sequence is short, and crowded enough that blocks move.
constexpr std::size_t steps_with_faults = 70;
constexpr std::size_t steps_with_faults_and_pools = 40;
constexpr std::size_t slots_with_faults = 8;
constexpr std::size_t steps_after_a_fault = 8;
constexpr std::size_t largest_faulty_block = 192_KiB;
constexpr std::size_t crowded_capacity = 512_KiB;

/// One sequence, on a fresh allocator for each fault.
class FaultRound {
 public:
  FaultRound(const check::Subject& subject, Mix mix, std::uint64_t seed)
      : given_(subject),
        seed_(seed),
        steps_(generate_steps(seed, mix == Mix::plain ? steps_with_faults : steps_with_faults_and_pools,
                              largest_faulty_block, slots_with_faults, mix)) {
    if (seed % 2 == 0 && takes_capacity(subject_, crowded_capacity)) capacity_ = crowded_capacity;
    Trial probe(subject_, capacity_);
    probe.drop_allocator();  // A region has room for one.
    large_block_ = probe.largest_fresh_block();
  }

  void run(Fault::Kind kind) {
    using Kind = Fault::Kind;
    for (std::size_t position = 0;; ++position) {
      const std::size_t strikes = run({kind, position});
      if (strikes == 0) return;
      // If a lasting fault struck only once, the other run would be the same.
      if (strikes > 1 && kind == Kind::backend_lasting) run({Kind::backend_once, position});
      if (strikes > 1 && kind == Kind::heap_lasting) run({Kind::heap_once, position});
    }
  }

 private:
  /// Returns how often the fault struck.
  std::size_t run(Fault fault) {
    taken_.clear();
    check::Verdict verdict = verdict_of([&] {
      live_through(fault);
      require_equal(account_->objects + account_->bytes, 0,
                    "the number of the backend's objects that were never given back");
    });
    if (verdict.outcome != check::Outcome::failed) return fault.strikes();
    verdict.message = "when " + fault.describe() + ": " + verdict.message;
    fail_with_steps(verdict, taken_, given_, seed_, capacity_);
  }

  void live_through(Fault& fault) {
    std::optional<Trial> trial;
    try {
      trial.emplace(subject_, capacity_, &fault);
    } catch (const std::exception&) {
      if (fault.strikes() == 0) throw;
      return;
    }
    if (!take_steps(*trial, fault)) return;
    trial->require_room_for(large_block_);
    const bool is_still_to_strike = fault.strikes() == 0;
    {
      const Fault::Armed armed(is_still_to_strike ? &fault : nullptr);
      trial->drop_allocator();
    }
    if (!is_still_to_strike || fault.strikes() == 0) trial->require_no_report();
  }

  /// Returns false if the device is lost.
  bool take_steps(Trial& trial, Fault& fault) {
    Model model(trial.memory(), 0, &fault);
    std::size_t steps_left = steps_after_a_fault;
    for (const Step& step : steps_) {
      const std::size_t strikes = fault.strikes();
      if (!model.take(step, &taken_) || fault.strikes() == 0) continue;
      if (has_lost_device(trial.memory(), fault)) {
        model.require_loss();
        return false;
      }
      fault.strikes() == strikes ? trial.require_no_report() : trial.forget_reports();
      model.audit();
      if (--steps_left == 0) break;
    }
    model.finish();
    return true;
  }

  static bool has_lost_device(const AllocatorInterface& memory, const Fault& fault) {
    const bool is_lost = !has_usable_device(memory);
    if (fault.kind() == Fault::Kind::device_lost) {
      require(is_lost, "the allocator did not notice");
    } else {
      require(!is_lost || fault.strikes() > 1, "one failure lost the device");
    }
    return is_lost;
  }

  const check::Subject& given_;
  check::Subject subject_ = given_;
  std::shared_ptr<BackendAccount> account_ = make_backend_faulty(subject_);
  std::uint64_t seed_;
  std::vector<Step> steps_;
  std::vector<Step> taken_;
  std::size_t capacity_ = Trial::usual_capacity;
  std::size_t large_block_ = 0;
};

void any_backend_call_may_fail(Trial& trial) {
  using Kind = Fault::Kind;
  trial.drop_allocator();
  fail_each_call_in_turn(trial.subject(), {Kind::backend_lasting, Kind::refusal, Kind::device_lost});
}

}  // namespace

void fail_each_call_in_turn(const check::Subject& subject, std::initializer_list<Fault::Kind> kinds) {
  if (subject.fault_rounds == 0) skip_rule("no round of faults was asked for");
  for (std::uint64_t round = 0; round < subject.fault_rounds; ++round) {
    for (const Mix mix : {Mix::plain, Mix::with_pools}) {
      FaultRound faults(subject, mix, subject.seed + round);
      for (const Fault::Kind kind : kinds) faults.run(kind);
    }
  }
}

std::vector<Rule> fault_rules() { return {BERTH_RULE(any_backend_call_may_fail)}; }

}  // namespace berth::detail
