#include "report/plan_html.h"

#include "base/text.h"
#include "report/escape.h"
#include "report/plan_json.h"

namespace fusewright {
namespace {

// The page's markup, style and script, which draws what the element with the id "data" holds.
constexpr std::string_view kPage =
#include "report/plan_page.inc"
    ;
constexpr std::string_view kPlaceholder = "@DATA@";

}  // namespace

std::string toHtml(const MemoryPlan& plan, const CudaSource& source) {
  const std::string data =
      str("{\"plan\": ", toJson(plan), ", \"source\": ", report::jsonString(source.text),
          ", \"line_positions\": ", source.line_positions, "}");
  return std::string(kPage).replace(kPage.find(kPlaceholder), kPlaceholder.size(), data);
}

}  // namespace fusewright
