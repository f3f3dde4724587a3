#include "backends/tiers/limited_tier.hpp"
#include "backends/tiers/tiers.hpp"

namespace berth::detail {
namespace {

class SimulatedTier final : public LimitedTier {
 public:
  using LimitedTier::LimitedTier;

  std::unique_ptr<TierCopy> store(const DeviceBytes& from) override {
    return std::make_unique<Copy>(*this, from.size);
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
