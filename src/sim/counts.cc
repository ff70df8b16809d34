#include "counts.h"

#include <algorithm>

namespace opbook::sim {
namespace {

// The distinct pieces of `unit` bytes that a request touches.
std::vector<int64_t> Pieces(const Request& request, int bytes, int unit) {
  std::vector<int64_t> pieces;
  for (const int64_t start : request) {
    for (int64_t i = start / unit; start >= 0 && i <= (start + bytes - 1) / unit; ++i)
      pieces.push_back(i);
  }
  std::sort(pieces.begin(), pieces.end());
  pieces.erase(std::unique(pieces.begin(), pieces.end()), pieces.end());
  return pieces;
}

void Add(Site& site, const Request& request) {
  const int unit = site.is_shared || site.bytes % 4 == 0 ? 4 : 1;
  const std::vector<int64_t> pieces = Pieces(request, site.bytes, unit);
  const int64_t at_once = site.is_shared ? 128 : 32;
  const int64_t least = (static_cast<int64_t>(pieces.size()) * unit + at_once - 1) / at_once;
  int64_t cost = 0;
  if (site.is_shared) {  // Each of the 32 banks serves one word in a pass.
    int64_t words[32] = {};
    for (const int64_t word : pieces) cost = std::max(cost, ++words[word % 32]);
  } else {
    cost = static_cast<int64_t>(Pieces(request, site.bytes, 32).size());
  }
  site.requests += 1;
  site.cost += cost;
  site.least += least;
  if (cost - least > site.sample_waste) {
    site.sample = request;
    site.sample_waste = cost - least;
  }
}

}  // namespace

void Counts::Note(int thread, const Region& region, uintptr_t address, size_t bytes, Access kind,
                  uintptr_t pc) {
  if (bytes > 256) return;  // A long memcpy is no one instruction.
  auto found = sites_.find({pc, region.start, kind});
  if (found == sites_.end()) {
    const Site site{pc, region.name, kind, region.is_shared, static_cast<int>(bytes)};
    found = sites_.emplace(std::tuple(pc, region.start, kind), site).first;
  }
  Open& open = open_[thread / 32][&found->second];
  const uint32_t visit = open.visits[thread % 32]++;
  if (visit == open.requests.size()) open.requests.emplace_back().fill(-1);
  open.requests[visit][thread % 32] = static_cast<int64_t>(address - region.start / 128 * 128);
}

void Counts::Settle(int warp) {
  for (const auto& [site, open] : open_[warp]) {
    for (const Request& request : open.requests) Add(*site, request);
  }
  open_[warp].clear();
}

std::vector<Site> Counts::Sites() const {
  std::vector<Site> sites;
  for (const auto& [key, site] : sites_) sites.push_back(site);
  return sites;
}

}  // namespace opbook::sim
