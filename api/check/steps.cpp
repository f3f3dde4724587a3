#include "api/check/steps.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <random>

#include "api/check/trial.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

using Call = Step::Call;

/// Follows what each slot would hold if no request failed, so that few steps are skipped.
class Generator {
 public:
  Generator(Mix mix, std::uint64_t seed, std::size_t largest_block, std::size_t slots)
      : mix_(mix), random_(seed), largest_block_(largest_block), slots_(slots) {}

  Step next() {
    Step step{.slot = pick(slots_.size()), .stream = pick(Step::streams), .bytes = any_size()};
    step.alignment = pick(8) == 0 ? std::size_t{1} << pick(15) : 0;
    step.zeroed = pick(16) == 0;
    if (mix_ == Mix::with_pools && pick(may_be_asleep_ ? 2 : 7) == 0) return pool_step(step);
    step.call = pick(12) == 0 ? whole_call() : block_call(slots_[step.slot]);
    if (step.call == Call::rebalance && pick(2) == 0) step.bytes = unlimited;
    if (step.call == Call::rebalance && step.slot % 2 == 1) step.free_bytes = step.bytes;
    if (step.call == Call::trim && pick(2) == 0) step.bytes = 0;
    if (mix_ == Mix::with_pools && step.call < Call::bind) add_pool_and_reserve(step);
    return step;
  }

 private:
  struct Slot {
    bool is_raw = false;
    bool is_bound = false;
    std::size_t pins = 0;
  };

  std::size_t pick(std::size_t count) { return random_() % count; }
  Call one_of(std::initializer_list<Call> calls) { return calls.begin()[pick(calls.size())]; }

  /// Sizes that repeat, and those at the edge of a power of two, are where caches and size classes go wrong.
  std::size_t any_size() {
    const std::size_t shift = pick(3) == 0 ? 0 : pick(16);
    const std::size_t size = 1 + pick(std::max<std::size_t>(largest_block_ >> shift, 1));
    const std::size_t kind = pick(8);
    if (kind == 0) return std::max<std::size_t>(std::bit_floor(size) + pick(3) - 1, 1);
    return last_size_ = kind == 1 ? last_size_ : size;
  }

  /// A pool does not sleep for long, since little can be done with its blocks meanwhile.
  Step pool_step(Step step) {
    step.pool = pick(Step::pools);
    if (may_be_asleep_ && pick(2) == 0) return free_step(step);
    if (std::exchange(may_be_asleep_, false) && pick(4) != 0) return {.call = Call::wake, .pool = 0};
    step.call = one_of({Call::sleep, Call::sleep, Call::sleep, Call::sleep_in_a_small_tier, Call::discard,
                        Call::wake, Call::keep_pages, Call::share_pages});
    may_be_asleep_ = true;
    return step;
  }

  Step free_step(Step step) {
    Slot& slot = slots_[step.slot];
    step.call = slot.is_raw ? Call::deallocate : Call::reset;
    slot = {.pins = slot.pins};
    return step;
  }

  void add_pool_and_reserve(Step& step) {
    if (step.call == Call::deallocate) return;
    const bool is_new = step.call != Call::reallocate;
    if (!is_new && pick(2) == 0) step.call = Call::try_resize;
    if (is_new || pick(8) == 0) step.pool = pick(Step::pools);
    if (pick(is_new ? 3 : 8) == 0) step.reserve = step.bytes + pick(2 * largest_block_);
  }

  Call whole_call() {
    if (pick(5) < 3) return Call::rebalance;
    return one_of({Call::trim, Call::trim, Call::attach_stream, Call::attach_stream, Call::detach_stream,
                   Call::reset_peaks, Call::mark_step, Call::add_observer, Call::remove_observer,
                   Call::set_pressure_callback, Call::remove_pressure_callback});
  }

  Call block_call(Slot& slot) {
    const Call call = choose_for(slot);
    if (call == Call::allocate || call == Call::try_allocate || call == Call::unbind) slot = {.is_raw = true};
    if (call == Call::make_handle || call == Call::bind) slot = {.is_bound = true};
    if (call == Call::deallocate || call == Call::unbind_and_deallocate) slot = {};
    if (call == Call::reset) slot.is_bound = false;
    if (call == Call::pin || call == Call::try_pin || call == Call::pin_reference) ++slot.pins;
    if (call == Call::unpin) --slot.pins;
    return call;
  }

  Call choose_for(const Slot& slot) {
    if (mix_ == Mix::with_pools && slot.is_raw && pick(2) == 0) return Call::reallocate;
    if (mix_ == Mix::with_pools && !slot.is_raw && !slot.is_bound && slot.pins == 0 && pick(3) == 0)
      return Call::allocate;
    if (slot.is_raw)
      return one_of({Call::deallocate, Call::deallocate, Call::reallocate, Call::bind, Call::use_raw});
    if (slot.pins != 0)
      return slot.is_bound && pick(2) == 0 ? one_of({Call::pin, Call::pin_all, Call::reset, Call::use_handle})
                                           : Call::unpin;
    if (!slot.is_bound)
      return pick(5) == 0 ? one_of({Call::allocate, Call::try_allocate}) : Call::make_handle;
    if (pick(5) < 2) return Call::reset;
    if (pick(4) == 0)
      return one_of({Call::pin_all, Call::pin_all, Call::prefetch, Call::prefetch, Call::hint_cold,
                     Call::hint_cold, Call::hint_keep_resident, Call::hint_none});
    return one_of({Call::unbind, Call::pin, Call::try_pin, Call::pin_reference, Call::deep_copy,
                   Call::migrate, Call::unbind_and_deallocate, Call::copy, Call::use_handle, Call::use_handle,
                   Call::use_on_host, Call::bind_again});
  }

  Mix mix_;
  bool may_be_asleep_ = false;
  std::mt19937_64 random_;
  std::size_t largest_block_;
  std::size_t last_size_ = 1;
  std::vector<Slot> slots_;
};

/// `#` is the slot, `~` its partner, `$` the stream, `%` the bytes, `^` those to free, `'` the pool, `|` the
/// pools, and `@` the bytes with the options.
constexpr std::array lines_of_calls{
    "p[#] = memory->allocate(@);",
    "p[#] = memory->try_allocate(@);",
    "h[#] = memory->make_handle(@);",
    "memory->deallocate(std::exchange(p[#], nullptr));",
    "p[#] = memory->reallocate(p[#], @);",
    "if (memory->try_resize(p[#], %)) {}",
    "memory->bind(p[#], h[#]); p[#] = nullptr;",
    "memory->record_stream(p[#], $); backend->fill({p[#]}, std::byte{1}, 1, $);",
    "h[#].reset();",
    "p[#] = memory->unbind(h[#]);",
    "pins[#].push_back(h[#].pin($));",
    "pins[#].push_back(h[#].try_pin($));",
    "pins[#].push_back(berth::HandleReference(h[#]).pin($));",
    "h[#] = h[#].deep_copy($);",
    "h[#].migrate(*elsewhere); h[#].migrate(*memory, $);",
    "memory->unbind_and_deallocate(h[#]);",
    "h[#].hint(berth::Hint::cold); memory->rebalance({.max_bytes = 0, .stream = $, .free_bytes = 1});",
    "{ auto to = memory->make_handle(@); berth::copy<char, char>(to, h[#], %, $); h[#] = std::move(to); }",
    "backend->fill({h[#].pin($).get()}, std::byte{1}, 1, $);",
    "h[#].pin(berth::Access::read).reset();",
    "berth::pin_all({h[#], {h[~], berth::Access::read}, h[#]}, $).clear();",
    "if (!h[#].is_resident()) { memory->make_handle(@).reset(); } "
    "h[#].prefetch(); while (!h[#].is_resident()) {}",
    "h[#].hint(berth::Hint::keep_resident);",
    "h[#].hint(berth::Hint::none);",
    "try { berth::Handle second; memory->bind(*h[#], second); } catch (const berth::Error&) {}",
    "pins[#].pop_back();",
    "memory->rebalance({.max_bytes = %, .stream = $, .free_bytes = ^});",
    "memory->trim({.keep_bytes = %});",
    "memory->attach_stream($);",
    "memory->detach_stream($);",
    "memory->reset_peaks();",
    "memory->mark_step();",
    "memory->sleep(|, {.tiers = \"host\"});",
    "memory->sleep(|, {.tiers = \"host@64KiB\"});",
    "memory->sleep(|, {.keep = false});",
    "memory->wake(|);",
    "memory->pool(', {.keep_pages = true}).reset();",
    "memory->pool(', {.keep_pages = false}).reset();",
    "memory->add_observer(observer);",
    "memory->remove_observer(observer);",
    "memory->set_pressure_callback([&](const berth::Pressure&) { for (auto i = 1U; i < p.size(); i += 2) "
    "{ if (p[i]) { memory->deallocate(std::exchange(p[i], nullptr)); return true; } } return false; });",
    "memory->set_pressure_callback(nullptr);",
};
static_assert(lines_of_calls.size() == static_cast<std::size_t>(Call::remove_pressure_callback) + 1);

std::string stream_text(const Step& step) {
  return step.stream == 0 ? "berth::Stream()" : "streams[" + std::to_string(step.stream) + "].get()";
}

std::string size_text(std::size_t bytes) {
  return bytes == unlimited ? "berth::unlimited" : std::to_string(bytes);
}

std::string pool_text(const Step& step) { return "\"" + std::to_string(step.pool) + "\""; }

std::string request_text(const Step& step) {
  std::vector<std::string> options;
  if (step.alignment != 0) options.push_back(".alignment = " + std::to_string(step.alignment));
  if (step.stream != 0) options.push_back(".stream = " + stream_text(step));
  if (step.zeroed) options.emplace_back(".zeroed = true");
  if (step.pool != 0 && !step.uses_scope()) options.push_back(".pool = " + pool_text(step));
  if (step.reserve != 0) options.push_back(".reserve = " + std::to_string(step.reserve));
  return std::to_string(step.bytes) + (options.empty() ? "" : ", {" + join(options) + "}");
}

std::string line_of(const Step& step) {
  std::string line;
  for (const char letter : std::string_view(lines_of_calls.at(static_cast<std::size_t>(step.call)))) {
    // clang-format off
    switch (letter) {
      case '#': line += std::to_string(step.slot); break;
      case '~': line += std::to_string(step.partner()); break;
      case '$': line += stream_text(step); break;
      case '%': line += size_text(step.bytes); break;
      case '^': line += size_text(step.free_bytes); break;
      case '\'': line += pool_text(step); break;
      case '|': line += step.pool != 0 ? pool_text(step) : "{}"; break;
      case '@': line += request_text(step); break;
      default: line += letter;
    }
    // clang-format on
  }
  if (step.uses_scope()) line = "{ const auto scope = memory->pool(" + pool_text(step) + "); " + line + " }";
  return step.has_thrown ? "try { " + line + " } catch (const std::exception&) {}" : line;
}

std::string literal(const std::string& text) { return "R\"(" + text + ")\""; }

}  // namespace

std::vector<Step> generate_steps(std::uint64_t seed, std::size_t count, std::size_t largest_block,
                                 std::size_t slots, Mix mix) {
  std::vector<Step> steps(count);
  Generator generator(mix, seed, largest_block, slots);
  for (Step& step : steps) step = generator.next();
  return steps;
}

void fail_with_steps(check::Verdict verdict, std::span<const Step> steps, const check::Subject& subject,
                     std::uint64_t seed, std::size_t capacity) {
  verdict.message += " (seed " + std::to_string(seed) +
                     (subject.bounded ? ", capacity " + std::to_string(capacity) : "") + ")";
  std::vector<std::string> calls(steps.size());
  std::transform(steps.begin(), steps.end(), calls.begin(), line_of);

  // In this order, each variable ends before those that it relies on.
  std::vector<std::string> lines{"const auto backend = berth::make_backend(" + literal(subject.backend) +
                                 ");" +
                                 (subject.make_backend ? "  // Put the subject's own backend here." : "")};
  const auto declare = [&, text = join(calls)](std::string_view use, const std::string& declaration) {
    if (text.find(use) != std::string::npos) lines.push_back(declaration);
  };
  static_assert(Step::streams == 5 && Step::slots == 80);
  declare("streams[", "std::array<std::shared_ptr<void>, 5> streams;");
  declare("streams[", "for (auto& stream : streams) stream = backend->make_stream();");
  lines.push_back("const auto memory = berth::make_allocator(backend, " +
                  literal(to_string(spec_of(subject, capacity))) + ");");
  declare("elsewhere",
          "const auto elsewhere = berth::make_allocator("
          R"(backend->traits().holds_bytes ? "host" : "sim", "caching");)");
  declare("observer", "const auto observer = std::make_shared<berth::Observer>();");
  declare("p[", "std::array<void*, 80> p{};");
  declare("h[", "std::array<berth::Handle, 80> h;");
  declare("pins[", "std::array<std::vector<berth::Pin>, 80> pins;");
  lines.insert(lines.end(), calls.begin(), calls.end());
  verdict.sequence.insert(verdict.sequence.begin(), lines.begin(), lines.end());
  throw RuleEnded(std::move(verdict));
}

}  // namespace berth::detail
