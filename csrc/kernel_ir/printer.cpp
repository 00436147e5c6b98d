#include "kernel_ir/printer.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_format.h>

#include "base/text.h"
#include "kernel_ir/roles.h"

namespace fusewright::kir {
namespace {

using Kind = ValueNode::Kind;

// Longer values get a name, so that shared subgraphs cannot blow the text up.
constexpr size_t kLongestInlineValue = 100;

std::string conjunction(const Guard& guard) { return join(guard, " && "); }

std::string print(const Access& access, const Kernel& kernel) {
  return str(kernel.buffers[access.buffer].name, "[", access.index,
             access.width > 1 ? str(" : +", access.width) : "",
             access.is_unaligned ? " unaligned]" : "]",
             access.block ? str(" of block ", *access.block) : "");
}

std::string print(const ValueNode& node, const std::vector<std::string>& operands,
                  const Kernel& kernel) {
  switch (node.kind) {
    case Kind::Constant: return fusewright::toString(node.constant);
    case Kind::Parameter: return kernel.signature.inputs[node.input].name;
    case Kind::Index: return fusewright::toString(node.index);
    case Kind::Cast: return str(node.dtype, "(", operands[0], ")");
    case Kind::Apply: return str(node.opcode, "(", join(operands), ")");
    case Kind::Choose:
      return str("(", conjunction(node.guard), " ? ", operands[0], " : ", operands[1], ")");
    case Kind::Load: break;
  }
  const std::string element = print(node.access, kernel);
  return node.guard.empty() ? element : str("(", conjunction(node.guard), " ? ", element, " : 0)");
}

std::string print(const Assign& assignment, const Kernel& kernel) {
  std::string preamble;
  absl::flat_hash_map<const ValueNode*, std::string> texts;
  const auto textOf = [&](const Value& value) {
    for (const ValueNode* node : nodesOf({value})) {
      if (texts.contains(node)) continue;
      std::vector<std::string> operands;
      for (const Value& operand : node->operands) operands.push_back(texts.at(operand.get()));
      std::string text = print(*node, operands, kernel);
      if (text.size() > kLongestInlineValue && node != value.get()) {
        preamble += str("v", texts.size(), " = ", text, "; ");
        text = str("v", texts.size());
      }
      texts.emplace(node, std::move(text));
    }
    return texts.at(value.get());
  };
  for (const Lookup& lookup : assignment.lookups) {
    const std::string value = textOf(lookup.value);
    preamble += str(lookup.symbol, " = checked(", value, " < ", lookup.extent, "); ");
    if (lookup.scatters) preamble += "if in range: ";
    if (lookup.combines) preamble += str("atomic ", *lookup.combines, ": ");
  }
  const std::string values = join(assignment.values, ", ", textOf);
  return str(preamble,
             join(assignment.targets, ", ", [&](const Access& a) { return print(a, kernel); }),
             assignment.is_async ? " = async " : " = ", values);
}

void printBody(const Body& body, const Kernel& kernel, size_t depth, std::string& text) {
  const auto line = [&](int position, const std::string& content) {
    text += position < 0 ? "      " : absl::StrFormat("%4d  ", position);
    text += std::string(2 * depth, ' ') + content + '\n';
  };
  for (const Stmt& stmt : body) {
    const RoleSet roles = kernel.roles.empty() ? 0 : rolesOf(kernel, stmt);
    line(stmt.position, (roles == 0 ? "" : describeRoles(roles) + ": ") + toString(stmt, kernel));
    if (const auto* loop = stmt.as<For>()) {
      printBody(loop->body, kernel, depth + 1, text);
      line(stmt.end_position, "end");
    } else if (const auto* branch = stmt.as<If>()) {
      printBody(branch->body, kernel, depth + 1, text);
      if (!branch->otherwise.empty()) line(-1, "else:");
      printBody(branch->otherwise, kernel, depth + 1, text);
    }
  }
}

}  // namespace

std::string toString(const Stmt& stmt, const Kernel& kernel) {
  if (const auto* loop = stmt.as<For>()) {
    return str("for ", loop->index, " < ", loop->extent,
               loop->type == ParallelType::Serial ? "" : str(" ", loop->type),
               loop->isTrivial() ? " (trivial):" : ":");
  }
  if (const auto* branch = stmt.as<If>()) return str("if ", conjunction(branch->guard), ":");
  if (const auto* assignment = stmt.as<Assign>()) return print(*assignment, kernel);
  if (const auto* allocation = stmt.as<Allocate>()) {
    const Buffer& buffer = kernel.buffers[allocation->buffer];
    std::string label = buffer.label;
    std::ranges::replace_if(label, absl::ascii_iscntrl, ' ');
    return str(buffer.memory, " ", buffer.dtype, " ", buffer.name, "[", buffer.elements, "]",
               buffer.offset ? str(" at ", *buffer.offset) : "",
               buffer.alias ? str(" in ", kernel.buffers[*buffer.alias].name) : "",
               label.empty() ? "" : str("  '", label, "'"));
  }
  if (const auto* shuffle = stmt.as<Shuffle>()) {
    return str(print(shuffle->target, kernel), " = shuffle(", print(shuffle->source, kernel),
               ", lane ", shuffle->lane ? str(*shuffle->lane) : str("^ ", shuffle->lane_mask), ")");
  }
  if (const auto* uniform = stmt.as<UniformIndex>())
    return str(uniform->symbol, " = uniform ", print(uniform->source, kernel));
  if (const auto* collective = stmt.as<Collective>()) {
    return str(
        collective->combiner, " ",
        join(collective->buffers, ", ", [&](BufferId id) { return kernel.buffers[id].name; }),
        " across ", join(collective->across));
  }
  if (const auto* product = stmt.as<Mma>()) {
    const auto matrix = [&](const Matrix& each) {
      return str(print(each.origin, kernel), " (", 8 * each.groups.size(), " rows)");
    };
    return str(print(product->total, kernel),
               product->by_warpgroup ? " += async " : " += ", matrix(product->a), " x ",
               matrix(product->b));
  }
  if (const auto* sync = stmt.as<MmaSync>())
    return sync->in_flight ? str("await all but ", *sync->in_flight, " groups of products")
                           : "open a group of products";
  const auto fence = [](bool has_one) { return has_one ? "proxy fence; " : ""; };
  if (const auto* copy = stmt.as<BulkCopy>())
    return str(fence(copy->has_proxy_fence), print(copy->target, kernel), " = async box of ",
               kernel.buffers[copy->source].name, " at (", join(copy->at), ")");
  if (const auto* mbarrier = stmt.as<Mbarrier>()) {
    if (mbarrier->arrives)
      return str(fence(mbarrier->has_proxy_fence), "arrive at ", print(mbarrier->at, kernel));
    if (mbarrier->invalidates) return "invalidate " + kernel.buffers[mbarrier->at.buffer].name;
    return mbarrier->arrivals > 0
               ? str("set up ", kernel.buffers[mbarrier->at.buffer].name, " for ",
                     mbarrier->arrivals, " arrivals")
               : str("await phase ", mbarrier->parity, " of ", print(mbarrier->at, kernel),
                     mbarrier->by_issuer ? " in the first thread" : "");
  }
  if (const auto* wait = stmt.as<AwaitCopies>())
    return str("await all but ", wait->in_flight, " groups of copies");
  if (const auto* start = stmt.as<ClusterStart>())
    return start->waits ? "wait for the cluster to start" : "tell the cluster of the start";
  if (stmt.as<AwaitPredecessor>() != nullptr) return "wait for the kernel before to end";
  constexpr std::array kScopes = {"", "cluster ", "grid "};
  if (const auto* arrive = stmt.as<Arrive>())
    return str("arrive at the ", kScopes.at(static_cast<size_t>(arrive->scope)), "barrier");
  const auto& sync = std::get<Sync>(stmt.node);
  return str(fence(sync.has_proxy_fence), kScopes.at(static_cast<size_t>(sync.scope)), "barrier (",
             sync.reason, ")");
}

std::string toString(const Kernel& kernel) {
  const auto dims = [&](const auto& types) {
    return join(types, ", ", [&](ParallelType type) { return str(kernel.launch[type]); });
  };
  std::string text = str(kernel.name, ": grid (", dims(kBlockTypes), "), block (",
                         dims(kThreadTypes), "), ", kernel.shared_bytes, " shared bytes\n");
  for (const Role& role : kernel.roles) {
    text +=
        str("role ", &role - kernel.roles.data(), ": ", role.warps, " warps from ", role.first_warp,
            role.registers > 0 ? str(", ", role.registers, " registers") : "", "\n");
  }
  for (const Assumption& assumption : kernel.assumptions) {
    if (assumption.answer)
      text += str("assumes ", assumption.condition, ", to ", assumption.purpose, "\n");
  }
  printBody(kernel.body, kernel, 0, text);
  return text;
}

}  // namespace fusewright::kir
