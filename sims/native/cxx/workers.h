// A fixed set of threads that share out the items of a loop.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace nearmem {

class Workers {
 public:
  // The caller is one of the `threads`.
  explicit Workers(unsigned threads) {
    for (unsigned i = 1; i < threads; i++) threads_.emplace_back([this] { serve(); });
  }

  ~Workers() {
    {
      std::lock_guard<std::mutex> lock(mutex_);
      stopping_ = true;
    }
    started_.notify_all();
    for (auto &thread : threads_) thread.join();
  }

  size_t size() const { return threads_.size() + 1; }

  // Calls job(0) to job(count - 1), and rethrows an exception from any of them.
  void for_each(size_t count, const std::function<void(size_t)> &job) {
    if (count < 2 || threads_.empty()) {
      for (size_t i = 0; i < count; i++) job(i);
      return;
    }
    std::unique_lock<std::mutex> lock(mutex_);
    job_ = &job, count_ = count, next_ = 0, unfinished_ = count;
    started_.notify_all();
    work(lock);
    spin(lock, [this] { return unfinished_ == 0; });
    finished_.wait(lock, [this] { return unfinished_ == 0; });
    if (auto failure = std::exchange(failure_, nullptr)) std::rethrow_exception(failure);
  }

 private:
  void serve() {
    std::unique_lock<std::mutex> lock(mutex_);
    while (!stopping_) {
      work(lock);
      spin(lock, [this] { return next_ < count_; });
      started_.wait(lock, [this] { return stopping_ || next_ < count_; });
    }
  }

  void work(std::unique_lock<std::mutex> &lock) {
    while (next_ < count_) {
      size_t item = next_++;
      std::exception_ptr failure;
      lock.unlock();
      try {
        (*job_)(item);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      if (failure) failure_ = failure;
      if (--unfinished_ == 0) finished_.notify_one();
    }
  }

  // A quantum can be shorter than a sleeping thread takes to wake, so poll for a moment first.
  template <class Ready>
  static void spin(std::unique_lock<std::mutex> &lock, Ready ready) {
    lock.unlock();
    for (int i = 0; i < 200 && !ready(); i++) std::this_thread::yield();
    lock.lock();
  }

  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable started_, finished_;
  const std::function<void(size_t)> *job_ = nullptr;
  std::atomic<size_t> count_{0}, next_{0}, unfinished_{0};
  std::exception_ptr failure_;
  bool stopping_ = false;
};

}  // namespace nearmem
