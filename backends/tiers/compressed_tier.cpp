#include <cstring>

#include "backends/tiers/chunks.hpp"
#include "backends/tiers/host_pieces.hpp"
#include "backends/tiers/tiers.hpp"

namespace berth::detail {
namespace {

/// A piece that shrinks by less than this share is not worth the time to unpack it.
constexpr std::size_t least_saving = 32;
/// After a piece that did not shrink, only this much of the next is tried at first.
constexpr std::size_t sample_bytes = 4_KiB;

class CompressedTier final : public LimitedTier {
 public:
  CompressedTier(std::string name, std::size_t limit, std::unique_ptr<Codec> codec,
                 std::shared_ptr<Backend> host)
      : LimitedTier(std::move(name), limit), codec_(std::move(codec)), chunks_(std::move(host), *this) {}

  std::unique_ptr<TierCopy> store(const DeviceBytes& from) override {
    auto copy = std::make_unique<Copy>(*this);
    // With room for the worst case, a codec need not check as it goes.
    packed_.resize(Codec::piece_bytes + Codec::piece_bytes / 64);
    bool did_shrink = false;
    pieces_.read(from, [&](std::size_t /*offset*/, std::span<const std::byte> piece) {
      const bool is_promising = did_shrink || piece.size() <= 4 * sample_bytes ||
                                pack(piece.subspan(piece.size() / 2, sample_bytes)).size() < sample_bytes;
      const std::span<const std::byte> kept = is_promising ? pack(piece) : piece;
      did_shrink = kept.size() < piece.size();
      copy->share.add(align_up(kept.size(), Extents::grain));
      copy->pieces.push_back({chunks_.take(align_up(kept.size(), Extents::grain)), kept.size()});
      copy->pieces.back().lease.for_each(
          kept.size(), [&](std::uint64_t start, std::size_t offset, std::size_t bytes) {
            std::memcpy(chunks_.address_of(start), kept.data() + offset, bytes);
          });
    });
    return copy;
  }

  void trim() override { chunks_.trim(); }

 private:
  struct Piece {
    Extents::Lease lease;
    std::size_t bytes;  ///< As large as on the device, if it is not compressed.
  };

  struct Copy final : TierCopy {
    explicit Copy(CompressedTier& owner) : tier(owner), share(owner, 0) {}
    void load(const DeviceBytes& to) override {
      tier.pieces_.write(to, [&](std::size_t offset, std::span<std::byte> piece) {
        tier.unpack(pieces[offset / Codec::piece_bytes], piece);
      });
    }

    CompressedTier& tier;
    Share share;
    std::vector<Piece> pieces;
  };

  /// The compressed bytes, or else the same ones.
  [[nodiscard]] std::span<const std::byte> pack(std::span<const std::byte> bytes) {
    const std::size_t size = codec_->compress(packed_, bytes);
    const bool is_worth_it = size != 0 && size < bytes.size() - bytes.size() / least_saving;
    return is_worth_it ? std::span<const std::byte>(packed_).first(size) : bytes;
  }

  void unpack(const Piece& piece, std::span<std::byte> to) {
    const auto gather_at = [&](std::byte* target) {
      piece.lease.for_each(piece.bytes, [&](std::uint64_t start, std::size_t offset, std::size_t bytes) {
        std::memcpy(target + offset, chunks_.address_of(start), bytes);
      });
      return target;
    };
    if (piece.bytes == to.size()) return static_cast<void>(gather_at(to.data()));
    const Extents::Runs& runs = piece.lease.runs();
    const std::byte* const packed =
        runs.size() == 1 ? chunks_.address_of(runs.begin()->first) : gather_at(packed_.data());
    if (!codec_->decompress(to, {packed, piece.bytes}))
      throw Error(ErrorCode::backend_failure,
                  "a block in the tier " + quote(name()) + " has been overwritten");
  }

  std::unique_ptr<Codec> codec_;
  Chunks chunks_;
  HostPieces pieces_{Codec::piece_bytes};
  std::vector<std::byte> packed_;
};

}  // namespace

std::shared_ptr<Tier> make_compressed_tier(std::string name, std::size_t limit, std::unique_ptr<Codec> codec,
                                           std::shared_ptr<Backend> host) {
  return std::make_shared<CompressedTier>(std::move(name), limit, std::move(codec), std::move(host));
}

}  // namespace berth::detail
