#pragma once

#include <map>

#include "tests/cuda/stand_in/scheduler.hpp"

namespace berth::stand_in {

struct ThreadState;

/// Looks up the addresses of some work, and gives what is to run. It holds no memory itself.
using Node = std::function<std::function<void()>()>;

/// Its nodes are in the order of their capture, which satisfies every dependency.
struct Graph {
  Device device;
  std::vector<Node> nodes{};
};

/// How many nodes of each stream, by its id, come before a place in a capture.
using Progress = std::map<std::uint64_t, std::size_t>;

struct Capture {
  /// Fails if it is invalidated.
  void require_whole() const { require(!is_invalidated, capture_invalidated); }
  /// Invalidates it and refuses the call, unless the rule holds.
  void survive_if(bool holds, Result result, const char* broken_rule);
  void add(const std::shared_ptr<Queue>& queue, Node node);
  /// Makes a stream a member if it is none, and puts what it does next after `earlier`.
  void join(const std::shared_ptr<Queue>& queue, const Progress& earlier);
  /// Whether the stream that began it has waited for every node.
  [[nodiscard]] bool is_joined() const;

  std::uint64_t id;
  int mode;
  const ThreadState* thread;
  std::shared_ptr<Queue> origin;
  std::shared_ptr<Graph> graph;
  CUgraph_st* graph_handle = nullptr;
  std::map<std::shared_ptr<Queue>, Progress> members{};  ///< Empty once it has ended.
  bool is_invalidated = false;
};

/// The captures that are under way, and what they forbid. A forbidden call invalidates them.
class Captures {
 public:
  [[nodiscard]] Capture& begin(const std::shared_ptr<Queue>& origin, int mode, const ThreadState& thread);
  void end(Capture& capture);
  void end_all(Device device);

  /// The one that a stream is in, or null.
  [[nodiscard]] std::shared_ptr<Capture> of(const std::shared_ptr<Queue>& queue) const;
  /// Whether it is a legacy stream that would wait for a captured one.
  [[nodiscard]] bool would_involve(const Queue& queue) const;

  /// For a call that no graph can hold.
  void require_outside(const std::shared_ptr<Queue>& queue);
  /// For a call that CUDA names "potentially unsafe". The modes of the thread and of each capture decide.
  void require_none_forbids(const ThreadState& thread, int threads_mode);
  /// For a wait for a device, which no mode allows.
  void require_none_on(Device device);

 private:
  template <class Predicate>
  void require_none(Result result, const char* broken_rule, Predicate is_spoiled);

  std::vector<std::shared_ptr<Capture>> active_;
  std::uint64_t last_id_ = 0;
};

}  // namespace berth::stand_in
