#pragma once

#include <cstddef>

#include <berth/completion.hpp>
#include <berth/detail/conversion.hpp>

#include "core/src/transfer/held_operand.hpp"

namespace berth::detail {

/// Carries out one typed copy, by the most direct way between its ends.
///
/// One end's backend, the *runner*, does the work on its stream. That is the end which is further from the
/// host, and between equals the destination.
class Route {
 public:
  /// Holds both ends. They must have room for `count` elements.
  Route(const Operand& to, const Operand& from, std::size_t count, const Conversion& conversion,
        Stream stream);

  [[nodiscard]] Completion run();

 private:
  /// Who runs the copy, and on which streams the ends are held.
  struct Roles {
    bool runs_at_source = false;
    Reach reach{};
    std::optional<Stream> runners_stream{};
    std::optional<Stream> others_stream{};
  };

  [[nodiscard]] static Roles assign_roles(const Operand& to, const Operand& from, Stream stream);
  [[nodiscard]] const HeldOperand& runner() const noexcept { return roles_.runs_at_source ? from_ : to_; }
  [[nodiscard]] const HeldOperand& other() const noexcept { return roles_.runs_at_source ? to_ : from_; }

  void require_disjoint() const;
  void on_host() const;
  [[nodiscard]] Completion enqueue();
  [[nodiscard]] bool between_devices() const;
  [[nodiscard]] bool within_reach() const;
  /// These return whether the other end is still in use afterwards.
  [[nodiscard]] bool to_host() const;
  [[nodiscard]] bool to_runner() const;
  [[nodiscard]] bool convert_then_download(std::byte* destination) const;
  [[nodiscard]] bool fetch_then_convert() const;
  /// Waits for the source, and gives the host some of it as the destination's type.
  void read_converted(void* into, std::size_t first, std::size_t count) const;
  /// Visits the elements as (first, count), in pieces that fit a staging chunk, until `visit` returns false.
  template <class Visitor>
  bool for_each_piece(Visitor visit) const;

  [[nodiscard]] Location target(std::size_t first) const noexcept {
    return to_.location() + first * conversion_.to_size;
  }
  [[nodiscard]] Location source(std::size_t first) const noexcept {
    return from_.location() + first * conversion_.from_size;
  }
  [[nodiscard]] bool is(Conversion::Kind kind) const noexcept { return conversion_.kind == kind; }

  std::size_t count_;
  Conversion conversion_;
  Roles roles_;
  std::vector<Pin> gathered_;
  HeldOperand to_;
  HeldOperand from_;
};

/// Copies on the ends' own streams. Where its `Completion` would wait, this does, and so can throw.
void copy_bytes(const Operand& to, const Operand& from, std::size_t bytes);

}  // namespace berth::detail
