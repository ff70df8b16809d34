#include "state.h"

#include <unistd.h>

#include <random>

#include "error.h"

namespace opbook::runtime {
namespace {

// SplitMix64: a counter that advances by an odd constant, and a function that scrambles it.
constexpr uint64_t kStep = 0x9e3779b97f4a7c15u;

uint64_t Scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
  x = (x ^ x >> 27) * 0x94d049bb133111ebu;
  return x ^ x >> 31;
}

std::atomic<uint64_t>& KeyCounter() {
  static std::atomic<uint64_t> counter{[] {
    std::random_device entropy;
    return uint64_t{entropy()} << 32 | entropy();
  }()};
  return counter;
}

std::atomic<uint64_t> num_states{0};
std::atomic<State::Observer> state_observer{nullptr};

void Tell(const State& state, const char* event) {
  if (const State::Observer observer = state_observer) observer(state, event);
}

}  // namespace

void Seed(uint64_t seed) { KeyCounter() = Scramble(seed); }
uint64_t DrawKey() { return Scramble(KeyCounter() += kStep); }

State::State(std::shared_ptr<const Node> node) : node_(std::move(node)), serial_(++num_states) {}

State::~State() {
  if (destroy_) destroy_(object_);
  if (created_) Tell(*this, "destroyed");
}

void State::Observe(Observer observer) { state_observer = observer; }

State::Entry::Entry(State& state) : state_(state) {
  if (!state.mutex_.try_lock()) {
    // In these two cases the lock would never come free.
    if (state.holder_ == std::this_thread::get_id()) {
      Fail(OPBOOK_ERROR_RUNTIME, state.node().name(),
           ": an instance was called from its own kernel");
    }
    if (const long process = state.holder_process_; process != 0 && process != getpid()) {
      Fail(OPBOOK_ERROR_RUNTIME, state.node().name(),
           ": this instance was in use when the process forked; make a new one");
    }
    state.mutex_.lock();
  }
  state.holder_ = std::this_thread::get_id();
  state.holder_process_ = getpid();
}

State::Entry::~Entry() {
  state_.holder_ = std::thread::id();
  state_.holder_process_ = 0;
  state_.mutex_.unlock();
}

void* State::Entry::ForForward(const Node& node, const OpbookTensor* inputs,
                               const OpbookDeviceTable& table, uint64_t* epoch) {
  const OpbookDevice device = table.device;
  if (!state_.created_) {
    const Attribute& create = *node.op().Find("FCreateOpState", table.name);
    OpbookCreateArgs args{sizeof args, node.abi(), inputs, nullptr, nullptr};
    Sink sink(node.name());
    sink.Check(create.function(create.closure, &args, &sink));
    state_.object_ = args.object;
    state_.destroy_ = args.destroy;
    state_.maker_ = node.shared_from_this();
    state_.is_front_end_ = create.is_front_end;
    state_.device_ = device;
    state_.created_ = true;
    Tell(state_, "created");
  }
  if (device.type != state_.device_.type || device.id != state_.device_.id) {
    Fail(OPBOOK_ERROR_VALUE, node.name(),
         ": this instance's state was made on another device. Make an instance for each");
  }
  *epoch = ++state_.epoch_;
  return state_.object_;
}

void* State::Entry::ForBackward(uint64_t epoch) const {
  if (epoch != state_.epoch_ && !state_.node().signature().state_is_cache) {
    Fail(OPBOOK_ERROR_RUNTIME, state_.node().name(),
         ": backward needs the state as its own forward ",
         "left it, but forward has run on that state again since. Use a plain call or a second ",
         "instance; or, if results never depend on the state, declare it a cache");
  }
  return state_.object_;
}

}  // namespace opbook::runtime
