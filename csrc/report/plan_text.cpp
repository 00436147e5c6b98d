#include "report/plan_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/text.h"
#include "device_lower/plan_advice.h"
#include "report/escape.h"
#include "report/names.h"

namespace fusewright {
namespace {

using report::nameOf;
using report::printable;

std::string counted(int64_t count, std::string_view noun) {
  return str(count, " ", noun, count == 1 ? "" : "s");
}

std::string summary(const MemoryPlan& plan) {
  return str("Memory plan of ", printable(plan.kernel_name), " for ", printable(plan.target), " (",
             nameOf(plan.allocator), " allocator)\n  ", plan.shared_bytes,
             " shared bytes (lower bound ", plan.lower_bound_bytes, "), ",
             counted(plan.barriers, "barrier"), "\n  ", counted(plan.threads, "thread"),
             " a block, about ", plan.estimated_registers,
             " registers a thread: ", counted(plan.occupancy.blocks_per_sm, "block"),
             " an SM, limited by ", plan.occupancy.limited_by, "\n");
}

std::string format(const Interval& interval) {
  return interval.last < interval.first ? "-" : str("[", interval.first, ", ", interval.last, "]");
}

// The label is here, in the last column, where its width cannot upset the others.
std::string notes(const MemoryPlan& plan, const MemoryPlan::Buffer& buffer) {
  std::vector<std::string> parts;
  const std::string label = buffer.label.empty() ? plan.labelOf(buffer.name) : buffer.label;
  if (!label.empty()) parts.push_back(str("\"", label, "\""));
  if (buffer.promoted) parts.emplace_back("promoted");
  if (!buffer.note.empty()) parts.push_back(plan.withLabels(buffer.note));
  return printable(join(parts, "; "));
}

using Row = std::vector<std::string>;

std::string table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text = "\n";
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      const bool is_number = rows[0][i] == "bytes" || rows[0][i] == "offset";
      text += "  " + (is_number ? padding + row[i] : row[i] + padding);
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string bufferTable(const MemoryPlan& plan) {
  if (plan.buffers.empty()) return "";
  std::vector<Row> rows = {
      {"buffer", "type", "memory", "bytes", "offset", "inner", "outer", "alias", "notes"}};
  for (const MemoryPlan::Buffer& buffer : plan.buffers) {
    rows.push_back({buffer.name, str(buffer.dtype), str(buffer.memory), str(buffer.bytes),
                    buffer.offset ? str(*buffer.offset) : "-", format(buffer.lifetime.inner),
                    format(buffer.lifetime.outer), buffer.alias.empty() ? "-" : buffer.alias,
                    notes(plan, buffer)});
  }
  return table(rows);
}

std::string section(std::string_view title, const std::vector<std::string>& lines) {
  std::string text = lines.empty() ? "" : str("\n", title, "\n");
  for (const std::string& line : lines) text += str("  ", printable(line), "\n");
  return text;
}

std::vector<std::string> barrierLines(const MemoryPlan& plan) {
  std::vector<std::string> lines;
  for (const MemoryPlan::Barrier& barrier : plan.barrier_list) {
    lines.push_back(str("at ", barrier.position, " (", nameOf(barrier.scope), ", ",
                        nameOf(barrier.cause), "): ", plan.withLabels(barrier.reason)));
  }
  return lines;
}

std::vector<std::string> roleLines(const MemoryPlan& plan) {
  std::vector<std::string> lines;
  for (const MemoryPlan::Role& role : plan.roles) {
    lines.push_back(str("role ", &role - plan.roles.data(), ": ", counted(role.warps, "warp"),
                        role.registers > 0 ? str(", ", role.registers, " registers") : ""));
    for (const MemoryPlan::Signal& signal : role.signals) {
      lines.push_back(str("  at ", signal.position, signal.waits ? " waits for " : " arrives at ",
                          plan.withLabels(signal.mbarrier)));
    }
  }
  return lines;
}

std::vector<std::string> conflictLines(const MemoryPlan& plan) {
  std::vector<std::string> lines;
  for (const MemoryPlan::SharedAccess& access : plan.shared_accesses) {
    if (access.bank_conflict_ways <= 1) continue;
    lines.push_back(str("at ", access.position, ": ", access.bank_conflict_ways, "-way, ",
                        access.writes ? "writing " : "reading ", plan.withLabels(access.buffer)));
  }
  for (const ScheduleChange& change : changesForConflicts(plan)) lines.push_back(change.text);
  if (lines.empty() && !plan.shared_accesses.empty()) lines.emplace_back("none");
  return lines;
}

std::vector<std::string> peakLines(const MemoryPlan& plan) {
  if (plan.peak.empty()) return {};
  const auto withBytes = [&](const std::string& name) {
    return str(plan.withLabels(name), " (", formatBytes(plan.buffer(name).bytes), ")");
  };
  std::vector<std::string> lines = {join(plan.peak, " + ", withBytes)};
  for (const ScheduleChange& change : changesForPeak(plan)) lines.push_back(change.text);
  return lines;
}

std::vector<std::string> whyNotLines(const MemoryPlan& plan) {
  constexpr size_t kMostBuffers = 6;
  std::vector<std::string> lines;
  for (const WhyNot& answer : whyNotAmong(plan, MemoryType::Shared, kMostBuffers))
    lines.push_back(answer.reason);
  if (whyNotAmong(plan, MemoryType::Shared, kMostBuffers + 1).size() > lines.size() &&
      !lines.empty())
    lines.push_back(str("(among the ", kMostBuffers, " largest; whyNot answers for any two)"));
  return lines;
}

std::vector<std::string> adviceLines(const MemoryPlan& plan) {
  std::vector<std::string> lines = idlePromotions(plan);
  for (const std::string& line : plan.advice) lines.push_back(plan.withLabels(line));
  return lines;
}

// One row for each range of addresses between two buffers' edges, highest first:
//
//      96 .......|[T3====].
//       0 [T1===]|[T3====].
std::vector<std::string> pictureLines(const MemoryPlan& plan) {
  constexpr int64_t kColumns = 88;
  constexpr int64_t kMaxColumnsEach = 4;
  std::set<int64_t, std::greater<>> edges;
  for (const MemoryPlan::Buffer& buffer : plan.buffers) {
    if (buffer.offset && buffer.bytes > 0) {
      edges.insert({*buffer.offset, *buffer.offset + buffer.bytes});
    }
  }
  if (edges.empty() || plan.positions <= 0) return {};

  const int64_t width = plan.positions > kColumns
                            ? kColumns
                            : plan.positions * std::min(kColumns / plan.positions, kMaxColumnsEach);
  const auto column = [&](int64_t position) {
    return std::clamp<int64_t>(position * width / plan.positions, 0, width);
  };
  std::string background(width, '.');
  for (const MemoryPlan::Barrier& barrier : plan.barrier_list) {
    background[std::min((column(barrier.position) + column(barrier.position + 1)) / 2, width - 1)] =
        '|';
  }

  std::vector<std::string> lines;
  for (const int64_t address : edges) {
    std::string row = address == *edges.begin() ? "" : background;
    for (const MemoryPlan::Buffer& buffer : plan.buffers) {
      const Interval& live = buffer.lifetime.inner;
      if (!buffer.offset || address < *buffer.offset || address >= *buffer.offset + buffer.bytes ||
          live.last < live.first) {
        continue;
      }
      const int64_t first = std::min(column(live.first), width - 1);
      const int64_t length = std::max<int64_t>(column(live.last + 1) - first, 1);
      std::string bar = "[" + buffer.name;
      const int64_t labelled = std::ssize(bar) + 1 + std::ssize(buffer.label);
      if (!buffer.label.empty() && std::ranges::all_of(buffer.label, absl::ascii_isprint) &&
          labelled < length && background.substr(first, labelled).find('|') == std::string::npos)
        bar += " " + buffer.label;
      bar.resize(length, '=');
      bar.back() = ']';
      for (int64_t i = 0; i < length; ++i) {
        row[first + i] = bar[i] == '=' && background[first + i] == '|' ? '|' : bar[i];
      }
    }
    lines.push_back(absl::StrFormat("%7d", address) + (row.empty() ? "" : " " + row));
  }
  lines.push_back(absl::StrFormat("%7s 0%*d", "", width - 1, plan.positions - 1));
  return lines;
}

}  // namespace

std::string toString(const MemoryPlan& plan) {
  return summary(plan) + bufferTable(plan) + section("Barriers", barrierLines(plan)) +
         section("Roles", roleLines(plan)) + section("Bank conflicts", conflictLines(plan)) +
         section("Peak", peakLines(plan)) + section("Why not shared", whyNotLines(plan)) +
         section("Advice", adviceLines(plan)) +
         section("Shared memory (addresses upwards, inner intervals across, | is a barrier)",
                 pictureLines(plan));
}

std::string sideBySide(const MemoryPlan& before, const MemoryPlan& after) {
  std::vector<Row> rows = {{"", "", "before", "after", ""}};
  const auto compare = [&](const std::string& title, const auto& cell,
                           const std::string& label = "") {
    const std::string left = str(cell(before));
    const std::string right = str(cell(after));
    rows.push_back({left == right ? "" : "*", title, left, right, printable(label)});
  };
  compare("shared bytes", std::mem_fn(&MemoryPlan::shared_bytes));
  compare("lower bound", std::mem_fn(&MemoryPlan::lower_bound_bytes));
  compare("barriers", std::mem_fn(&MemoryPlan::barriers));
  compare("registers", std::mem_fn(&MemoryPlan::estimated_registers));
  compare("blocks an SM", [](const MemoryPlan& plan) { return plan.occupancy.blocks_per_sm; });
  compare("bank conflicts", [](const MemoryPlan& plan) {
    int ways = 1;
    for (const auto& access : plan.shared_accesses)
      ways = std::max(ways, access.bank_conflict_ways);
    return ways == 1 ? "none" : str(ways, "-way");
  });
  std::set<std::string> seen;
  for (const MemoryPlan* owner : {&before, &after}) {
    for (const MemoryPlan::Buffer& named : owner->buffers) {
      const auto place = [&](const MemoryPlan& plan) {
        const auto found = std::ranges::find(plan.buffers, named.name, &MemoryPlan::Buffer::name);
        if (found == plan.buffers.end()) return std::string("-");
        return str(found->bytes, " ", found->memory,
                   found->offset ? str(" at ", *found->offset) : "",
                   found->alias.empty() ? "" : " in " + found->alias);
      };
      if (seen.insert(named.name).second) compare(named.name, place, owner->labelOf(named.name));
    }
  }
  return table(rows).substr(1) + section("Before", pictureLines(before)) +
         section("After", pictureLines(after));
}

std::string toString(const ArenaPlan& plan) {
  std::vector<std::string> steps;
  steps.reserve(plan.steps.size());
  for (const std::string& step : plan.steps) steps.push_back(str(steps.size(), ": ", step));
  const MemoryPlan drawn{.positions = static_cast<int>(steps.size()), .buffers = plan.buffers};
  return str("Global memory: an arena of ", plan.bytes, " bytes (lower bound ",
             plan.lower_bound_bytes, "), and ", plan.peak_bytes, " bytes at the peak\n",
             bufferTable(drawn), section("Steps", steps),
             section("Arena (addresses upwards, steps across)", pictureLines(drawn)));
}

}  // namespace fusewright
