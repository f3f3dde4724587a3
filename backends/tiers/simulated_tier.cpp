#include "backends/tiers/limited_tier.hpp"
#include "backends/tiers/tiers.hpp"

namespace berth::detail {
namespace {

/// A copy stays good until an operator says that it writes.
class SimulatedKeeper final : public PageKeeper {
 public:
  explicit SimulatedKeeper(LimitedTier& tier) noexcept : tier_(tier) {}

  bool write_ahead(Bytes span, std::unique_ptr<Copy>& copy) override {
    if (copy != nullptr) return false;
    copy = std::make_unique<CountedCopy>(tier_, span.size());
    return true;
  }
  bool send_away(Bytes span, std::unique_ptr<Copy>& copy, bool /*is_alone*/) override {
    return write_ahead(span, copy);
  }
  bool send_away_again(Bytes span, std::unique_ptr<Copy>& copy) override { return write_ahead(span, copy); }
  Touch bring_back(Bytes /*span*/, Copy& /*copy*/) override { return Touch::none; }

  std::vector<std::unique_ptr<Copy>> map_file(const std::string& /*path*/, Bytes span,
                                              std::size_t part) override {
    std::vector<std::unique_ptr<Copy>> copies(span.size() / part);
    std::ranges::generate(copies, [] { return std::make_unique<Copy>(); });
    return copies;
  }

 private:
  struct CountedCopy final : Copy {
    CountedCopy(LimitedTier& tier, std::size_t bytes) : share(tier, bytes) {}

    LimitedTier::Share share;
  };

  LimitedTier& tier_;
};

class SimulatedTier final : public LimitedTier {
 public:
  using LimitedTier::LimitedTier;

  std::unique_ptr<TierCopy> store(const DeviceBytes& from) override {
    return std::make_unique<Copy>(*this, from.size);
  }

  std::unique_ptr<PageKeeper> make_page_keeper(Backend& device) override {
    return name() == "file" ? std::make_unique<SimulatedKeeper>(*this) : Tier::make_page_keeper(device);
  }

 private:
  struct Copy final : TierCopy {
    Copy(LimitedTier& tier, std::size_t bytes) : share(tier, bytes) {}
    void load(const DeviceBytes& /*to*/) override {}
    [[nodiscard]] bool loads_at_once() const noexcept override { return true; }

    Share share;
  };
};

}  // namespace

std::shared_ptr<Tier> make_simulated_tier(std::string name, std::size_t limit) {
  return std::make_shared<SimulatedTier>(std::move(name), limit);
}

}  // namespace berth::detail
