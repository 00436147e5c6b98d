#include "report/dump_plan.h"

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "base/dump.h"
#include "base/text.h"
#include "kernel_ir/printer.h"
#include "report/escape.h"
#include "report/plan_html.h"
#include "report/plan_json.h"
#include "report/plan_text.h"

namespace fusewright {
namespace {

// Returns the line to print. A page that cannot be written is no reason to fail the run.
std::string writePage(const std::string& page) {
  for (int number = 0;; ++number) {
    const std::string name = str("fusewright_plan_", number, ".html");
    std::FILE* file = std::fopen(name.c_str(), "wx");
    if (file == nullptr && errno == EEXIST) continue;
    const bool written =
        file != nullptr && std::fwrite(page.data(), 1, page.size(), file) == page.size();
    const bool closed = file != nullptr && std::fclose(file) == 0;
    if (written && closed) {
      return str("Memory plan written to ", std::filesystem::absolute(name).string());
    }
    return str("Cannot write ", name, ": ", std::generic_category().message(errno));
  }
}

std::string decisions(const kir::Kernel& kernel, const MemoryPlan& plan) {
  std::string text = kernel.decisions.empty() ? "" : "Decisions\n";
  for (const std::string& line : kernel.decisions)
    text += str("  ", report::printable(plan.withLabels(line)), "\n");
  return text;
}

}  // namespace

void dumpPlan(const kir::Kernel& kernel, const Bindings& bindings) {
  const bool verbose = dumpEnabled(Dump::BufferReuseVerbose);
  const bool text = verbose || dumpEnabled(Dump::BufferReuse);
  const bool json = dumpEnabled(Dump::BufferReuseJson);
  const bool html = dumpEnabled(Dump::BufferReuseHtml);
  if (!text && !json && !html) return;
  const MemoryPlan plan = memoryPlanAt(kernel, bindings);
  if (text) dump(str(plan, verbose ? str("\n", kernel, "\n", decisions(kernel, plan)) : ""));
  if (json) dump(toJson(plan));
  if (html) dump(writePage(toHtml(plan, emitCuda(kernel))));
}

}  // namespace fusewright
