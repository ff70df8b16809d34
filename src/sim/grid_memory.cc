// The grid's view of memory: every load and store of a kernel comes here first.
#include <cstring>

#include "grid.h"
#include "runtime/error.h"

namespace opbook::sim {
namespace {

using runtime::Str;

constexpr size_t kNowhere = SIZE_MAX;
constexpr uint32_t kAccessesPerTurn = 1 << 16;
constexpr uint32_t kRepeatsPerPause = 64;

}  // namespace

size_t Grid::AddRegion(Region region) {
  regions_.push_back(std::move(region));
  shadows_.emplace_back();
  return regions_.size() - 1;
}

void Grid::AddShared(const SharedArray& array) {
  AddRegion({reinterpret_cast<uintptr_t>(array.start), array.bytes, array.itemsize, array.name,
             true, true});
  std::memset(array.start, 0xff, array.bytes);
}

void Grid::DeclareShared(const SharedArray& array) {
  for (const Region& region : regions_) {
    if (region.start == reinterpret_cast<uintptr_t>(array.start)) return;
  }
  AddShared(array);
  static_shared_bytes_ += array.bytes;
  const size_t total = static_shared_bytes_ + launch_.shared_bytes;
  const size_t limit =
      launch_.shared_limit > kUsualSharedBytes ? kMaxSharedBytes : kUsualSharedBytes;
  if (static_shared_bytes_ > kUsualSharedBytes || total > limit) {
    Fail("bad launch", Str("declares ", array.name, ", which brings the block's shared memory to ",
                           total, " bytes, of at most ", kUsualSharedBytes));
  }
}

// The region of an access, or kNowhere for the kernel's arguments and the library's constants.
size_t Grid::Locate(uintptr_t address, size_t bytes, Access kind) {
  for (size_t i = 0; i < regions_.size(); ++i) {
    if (regions_[i].Holds(address, bytes) && regions_[i].start != variables_.start) return i;
  }
  if (call_.image().Holds(address)) {
    for (const Region& region : regions_) {
      const bool is_dynamic = region.start == reinterpret_cast<uintptr_t>(launch_.dynamic_shared);
      const size_t room = (is_dynamic ? kMaxSharedBytes : region.bytes) + 2 * kSharedPadding;
      if (region.is_shared && address - (region.start - kSharedPadding) < room) {
        Fail("out-of-bounds access", Str(Verb(kind), " ", region.Miss(address, bytes)));
      }
    }
    if (variables_.Holds(address, bytes)) {
      return variables_region_ ? variables_region_ : variables_region_ = AddRegion(variables_);
    }
    if (kind == Access::kRead) return kNowhere;
  }
  Region region{};
  if (!FindAllocation(address, &region)) FailOutside(address, bytes, kind);
  if (!region.Holds(address, bytes)) {
    Fail("out-of-bounds access", Str(Verb(kind), " ", region.Miss(address, bytes)));
  }
  return AddRegion(region);
}

// Away from every array, the kernel's arguments show whether the address began as a host pointer.
void Grid::FailOutside(uintptr_t address, size_t bytes, Access kind) {
  if (address < 65536) Fail("null pointer", Str(Verb(kind), " through a null pointer"));
  const Region* nearest = Nearest(call_.regions, address);
  const uintptr_t distance = nearest ? nearest->DistanceTo(address) : UINTPTR_MAX;
  if (nearest && distance < PaddingFor(nearest->bytes)) {
    Fail("out-of-bounds access", Str(Verb(kind), " ", nearest->Miss(address, bytes)));
  }
  bool is_host = distance > uintptr_t{1} << 36;
  for (size_t at = 0; at + sizeof address <= launch_.argument_bytes; at += sizeof address) {
    uintptr_t pointer;
    std::memcpy(&pointer, static_cast<const char*>(launch_.arguments) + at, sizeof pointer);
    Region own{};
    is_host |= address - pointer < std::min(distance, uintptr_t{1} << 30) &&
               !call_.image().Holds(pointer) && !call_.FindRegion(pointer, &own);
  }
  if (is_host) {
    Fail("host pointer",
         Str(Verb(kind), " memory that is not on the device: through a host pointer, ",
             "a reference that a lambda captured, or a pointer kept from an earlier call"));
  }
  Fail("out-of-bounds access", Str(Verb(kind), " far outside every array of the call"));
}

// A thread whose atomics keep finding one value in one place waits for another to change it.
void Grid::NoteRepeat(uintptr_t address, size_t bytes, uintptr_t pc) {
  Thread& self = *running_;
  uint64_t value = 0;
  std::memcpy(&value, reinterpret_cast<void*>(address), bytes);
  if (address != self.last_address || value != self.last_value) {
    self.last_address = address;
    self.last_value = value;
    self.repeats = 0;
    idle_rounds_ = 0;
  } else if (++self.repeats % kRepeatsPerPause == 0) {
    self.pc = pc;
    Wait(State::kPaused);
  }
}

void Grid::Touch(uintptr_t address, size_t bytes, Access kind, bool must_align, uintptr_t pc) {
  const uintptr_t in_arguments = address - reinterpret_cast<uintptr_t>(launch_.arguments);
  if (in_arguments < launch_.argument_bytes) return;
  if (++accesses_ == kAccessesPerTurn) {
    idle_rounds_ = 0;
    Wait(State::kPaused);
  }
  if (address - running_->stack < kStackBytes) {
    Fail("bad atomic", "applies an atomic to a local variable, which a GPU cannot do");
  }
  const size_t index = Locate(address, bytes, kind);
  if (index == kNowhere) return;
  if (must_align && address & (bytes - 1)) {
    Fail("misaligned access",
         Str(Verb(kind), " ", bytes, " bytes at once at ", regions_[index].Place(address),
             ", whose address is not a multiple of ", bytes));
  }
  if (kind != Access::kRead && !regions_[index].is_writable) {
    Fail("write to an input",
         Str(Verb(kind), " ", regions_[index].Place(address), ", which the op may only read"));
  }
  if (kind == Access::kWrite) running_->last_address = 0;
  if (kind == Access::kAtomic) NoteRepeat(address, bytes, pc);
  if (call_.finds_races && regions_[index].is_writable) CheckOrder(index, address, bytes, kind, pc);
  if (call_.counts && (index != variables_region_ || !index)) {
    counts_.Note(Number(*running_), regions_[index], address, bytes, kind, pc);
  }
}

std::string Grid::RaceKind(size_t region) const {
  return regions_[region].is_shared ? "race in shared memory" : "race in global memory";
}

Event Grid::Earlier(const Record& record) const {
  return At(
      Str(Name(record.thread, record.block), " ", Verb(record.kind), " it, and ",
          record.block == block_ ? "no __syncthreads lies between" : "blocks run in no order"),
      call_.image().base + record.pc);
}

void Grid::CheckOrder(size_t index, uintptr_t address, size_t bytes, Access kind, uintptr_t pc) {
  const Region& region = regions_[index];
  const auto place = [&] {
    return region.start == variables_.start ? "a __device__ variable" : region.Place(address);
  };
  if (kind == Access::kAtomic) order_.Atomic();
  const Record mine =
      order_.Stamp(Number(*running_), kind, static_cast<uint32_t>(pc - call_.image().base));
  Record other;
  switch (shadows_[index].Note(order_, mine, address - region.start, bytes, region.bytes,
                               region.is_shared, &other)) {
    case Shadow::kFine:
      return;
    case Shadow::kRace:
      Fail(RaceKind(index), Str(Verb(kind), " ", place()), Earlier(other));
    case Shadow::kBothWrite:
      return overwrites_.push_back({address, std::string(reinterpret_cast<char*>(address), bytes),
                                    index, mine, other, place()});
    case Shadow::kUninitialised:
      // If the poison is gone, a store was made that the compiler did not instrument.
      if (early_read_ || *reinterpret_cast<const unsigned char*>(address) != 0xff) return;
      early_read_ = Here(Str(Name(mine.thread, block_), " ", Verb(kind), " ", place(),
                             ", which no thread of its block has written"));
      return;
    case Shadow::kTooLarge:
      Fail("limit of the simulator",
           Str("touches ", region.name, ", which has over ", Shadow::kMaxPieces,
               " elements: too many to check for races. Use opbook.sim.unchecked()"));
  }
}

// The hook comes before the store, so what was stored is known only now.
void Grid::CheckOverwrites() {
  for (const Overwrite& write : overwrites_) {
    if (std::memcmp(reinterpret_cast<void*>(write.address), write.old.data(), write.old.size())) {
      Stop(RaceKind(write.region), {At(Name(write.mine.thread, block_) + " writes " + write.place,
                                       call_.image().base + write.mine.pc),
                                    Earlier(write.other)});
    }
  }
  overwrites_.clear();
}

// This waits until every thread has had its turn. If one has written there since, that was a race,
// which is the better report, and has ended the launch already.
void Grid::CheckUninitialised() {
  if (early_read_) Stop("uninitialised shared memory", {*early_read_});
}

}  // namespace opbook::sim
