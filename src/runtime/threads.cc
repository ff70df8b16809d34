#include "threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

namespace opbook::runtime {
namespace {

constexpr long kMaxThreads = 1024;
// Several pieces for each thread even out a thread that wakes late or runs slowly.
constexpr int64_t kPiecesPerThread = 4;
// Waking a sleeping thread costs about this much, so a thread looks for work this long first.
constexpr std::chrono::microseconds kSpin{50};

int DefaultThreads() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  long count = setting ? std::strtol(setting, nullptr, 10) : 0;
#if defined(__linux__)
  if (cpu_set_t cpus; count < 1 && sched_getaffinity(0, sizeof cpus, &cpus) == 0) {
    count = CPU_COUNT(&cpus);
  }
#endif
  if (count < 1) count = std::thread::hardware_concurrency();
  return static_cast<int>(std::clamp(count, 1L, kMaxThreads));
}

template <class Done>
void SpinUntil(const Done& done) {
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  while (!done() && std::chrono::steady_clock::now() < deadline) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
}

struct Job {
  int64_t count, piece;
  OpbookTask task;
  void* closure;
  const std::string& subject;
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure{};

  void Drain() noexcept {
    for (int64_t begin; !failed && (begin = next.fetch_add(piece)) < count;) {
      try {
        Sink sink(subject);
        sink.Check(task(closure, begin, std::min(begin + piece, count), &sink));
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    }
  }
};

class Pool {
 public:
  // Returns false, having done nothing, if another loop has the pool.
  bool TryRun(Job& job, int helpers) {
    if (busy_.exchange(true)) return false;
    Grow(helpers);
    {
      const std::lock_guard lock(mutex_);
      job_ = &job;
      seats_ = helpers;
      ++posted_;
    }
    wake_.notify_all();
    job.Drain();
    {
      const std::lock_guard lock(mutex_);
      seats_ = 0;
    }
    SpinUntil([&] { return working_ == 0; });
    std::unique_lock lock(mutex_);
    idle_.wait(lock, [&] { return working_ == 0; });
    busy_ = false;
    return true;
  }

 private:
  void Grow(int helpers) noexcept {
    try {
      for (; workers_ < helpers; ++workers_) std::thread([this] { Work(); }).detach();
    } catch (const std::exception&) {
      // The system has no more threads to give. Those that exist do the work.
    }
  }

  void Work() {
    for (uint64_t seen = 0;;) {
      SpinUntil([&] { return posted_ != seen; });
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return posted_ != seen; });
      seen = posted_;
      if (seats_ == 0) continue;
      --seats_;
      ++working_;
      Job* job = job_;
      lock.unlock();
      job->Drain();
      lock.lock();
      if (--working_ == 0) idle_.notify_one();
    }
  }

  std::atomic<bool> busy_{false};
  int workers_ = 0;  // guarded by busy_
  std::mutex mutex_;
  std::condition_variable wake_, idle_;
  Job* job_ = nullptr;
  int seats_ = 0;  // how many more workers may join the job
  std::atomic<uint64_t> posted_{0};
  std::atomic<int> working_{0};
};

std::atomic<int> num_threads{0};
std::atomic<Pool*> pool{nullptr};

// A child of fork has none of the workers, and their lock may be held. It abandons the pool.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { pool = nullptr; });

Pool& ThePool() {
  Pool* current = pool;
  if (current) return *current;
  auto* fresh = new Pool();
  if (pool.compare_exchange_strong(current, fresh)) return *fresh;
  delete fresh;
  return *current;
}

}  // namespace

int NumThreads() {
  if (num_threads == 0) num_threads = DefaultThreads();
  return num_threads;
}

void SetNumThreads(int count) {
  num_threads = static_cast<int>(std::clamp<long>(count, 0, kMaxThreads));
}

void ParallelFor(int64_t count, int64_t grain, OpbookTask task, void* closure,
                 const std::string& subject) {
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  if (count / 2 >= grain && NumThreads() > 1) {
    const int64_t grains = (count - 1) / grain + 1;
    const int64_t threads = std::min<int64_t>(NumThreads(), grains);
    const int64_t piece = ((grains - 1) / (threads * kPiecesPerThread) + 1) * grain;
    Job job{count, piece, task, closure, subject};
    if (ThePool().TryRun(job, static_cast<int>(threads) - 1)) {
      if (job.failure) std::rethrow_exception(job.failure);
      return;
    }
  }
  Sink sink(subject);
  sink.Check(task(closure, 0, count, &sink));
}

}  // namespace opbook::runtime
