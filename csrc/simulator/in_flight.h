// The asynchronous accesses to a block's shared memory that have yet to be awaited.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "simulator/happens_before.h"

namespace fusewright::sim {

struct InFlight {
  using Granules = std::vector<size_t>;

  // Accesses that complete in the order in which their groups were closed.
  struct Queue {
    Granules open;
    std::deque<Granules> closed;

    // Closes a group, and gives all but the latest `groups_left`.
    Granules await(int64_t groups_left) {
      closed.push_back(std::move(open));
      open.clear();
      Granules done;
      for (; std::ssize(closed) > groups_left; closed.pop_front())
        done.insert(done.end(), closed.front().begin(), closed.front().end());
      return done;
    }
  };

  struct Mbarrier {
    int64_t expected = 0;
    int64_t arrived = 0;
    int64_t phase = 0;  // the oldest that no thread has waited for
    Granules writes;
    Clock::Vector released;  // that of the arrivals so far
    Clock::Moment last_wait;
  };

  Queue copies;
  Queue products;                         // reads
  std::map<int64_t, Mbarrier> mbarriers;  // by byte
  // By granule; empty until there is such an access.
  std::vector<bool> is_written;
  std::vector<uint32_t> read_until;  // one more than the number of the last group that reads it
  uint32_t product_groups = 0;       // closed so far
  uint32_t complete_product_groups = 0;

  // What the generic proxy has done to each granule since the last proxy fence. A fence and a
  // barrier order an access whichever comes first, so the two are checked apart.
  enum class Unfenced : uint8_t { Nothing, Read, Write };
  std::vector<Unfenced> unfenced;

  // It does not order a copy that is still in flight.
  void passProxyFence() {
    for (size_t granule = 0; granule < unfenced.size(); ++granule) {
      if (is_written.empty() || !is_written[granule]) unfenced[granule] = Unfenced::Nothing;
    }
  }
};

}  // namespace fusewright::sim
