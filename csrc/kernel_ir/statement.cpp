#include "kernel_ir/statement.h"
#include <algorithm>

#include "base/error.h"
#include "kernel_ir/traversal.h"
#include "symbolic/slacks.h"

namespace fusewright::kir {
namespace {

// Copies the assignment's value graph, and lets `edit` change each node.
void rewriteNodes(Assign& assignment, const std::function<void(ValueNode&)>& edit) {
  std::unordered_map<const ValueNode*, Value> copies;
  for (const ValueNode* node : nodesOf(assignment)) {
    ValueNode copy = *node;
    for (Value& operand : copy.operands) operand = copies.at(operand.get());
    edit(copy);
    copies[node] = std::make_shared<const ValueNode>(std::move(copy));
  }

  for (Lookup& lookup : assignment.lookups) lookup.value = copies.at(lookup.value.get());
  for (Value& value : assignment.values) value = copies.at(value.get());
}

void numberFrom(Body& body, int& next) {
  for (Stmt& stmt : body) {
    stmt.position = stmt.end_position = next++;
    if (auto* loop = stmt.as<For>()) {
      numberFrom(loop->body, next);
      stmt.end_position = next++;
    } else if (auto* branch = stmt.as<If>()) {
      numberFrom(branch->body, next);
      numberFrom(branch->otherwise, next);
      stmt.end_position = next - 1;
    }
  }
}

}  // namespace

const Expr& launchIndex(ParallelType type) {
  static const PerLaunchType<Expr> indices = [] {
    PerLaunchType<Expr> symbols;
    for (size_t i = 0; i < kLaunchTypes.size(); ++i) {
      const std::string family = isBlock(kLaunchTypes.at(i)) ? "blockIdx." : "threadIdx.";
      symbols.values.at(i) = Expr::symbol(family + "xyz"[i % 3], Expr::Role::Index);
    }
    return symbols;
  }();
  return indices[type];
}

Stmt assign(Access target, Value value) {
  return {Assign{{std::move(target)}, {std::move(value)}}};
}

Stmt guarded(Guard guard, Stmt stmt) {
  if (guard.empty()) return stmt;
  If branch{std::move(guard)};
  branch.body.push_back(std::move(stmt));
  return {std::move(branch)};
}

Body nestedIn(const std::vector<For>& loops, Body body) {
  for (For loop : loops) {
    loop.body = std::move(body);
    body = {{std::move(loop)}};
  }
  return body;
}

Guard storeGuardOf(const Assign& assignment) {
  Guard guard;
  for (const Lookup& lookup : assignment.lookups) {
    if (lookup.scatters) guard.push_back(lessThan(lookup.symbol, lookup.extent));
  }
  return guard;
}

std::optional<Opcode> combinerOf(const Assign& assignment) {
  return assignment.lookups.empty() ? std::nullopt : assignment.lookups.back().combines;
}

std::vector<const ValueNode*> nodesOf(const Assign& assignment) {
  std::vector<Value> roots;
  roots.reserve(assignment.lookups.size() + assignment.values.size());
  for (const Lookup& lookup : assignment.lookups) roots.push_back(lookup.value);
  roots.insert(roots.end(), assignment.values.begin(), assignment.values.end());
  return nodesOf(roots);
}

std::vector<Effect> effectsOf(const Stmt& stmt) {
  std::vector<Effect> effects;
  if (const auto* assignment = stmt.as<Assign>()) {
    for (const ValueNode* node : nodesOf(*assignment)) {
      if (node->kind == ValueNode::Kind::Load)
        effects.push_back({node->access, false, node->guard});
    }
    for (const Access& target : assignment->targets)
      effects.push_back({target, true, storeGuardOf(*assignment)});
  } else if (const auto* shuffle = stmt.as<Shuffle>()) {
    effects = {{shuffle->source, false}, {shuffle->target, true}};
  } else if (const auto* uniform = stmt.as<UniformIndex>()) {
    effects = {{uniform->source, false}};
  } else if (const auto* product = stmt.as<Mma>()) {
    for (const Matrix* matrix : {&product->a, &product->b}) {
      const auto reads = [&](const Expr& offset, int width) {
        effects.push_back({{matrix->origin.buffer, matrix->origin.index + offset, width}, false});
      };
      // The hardware reads 8 lines of 16 bytes at a time. No lane has an element to itself.
      if (!matrix->is_fragment) reads(floorMod(product->lane, 8) * matrix->pitch, 8);
      for (size_t i = 0; matrix->is_fragment && i < 2 * matrix->groups.size(); ++i)
        reads(matrix->groups[i / 2] + (i % 2 == 0 ? 0 : matrix->pitch), 2);
    }
    effects.insert(effects.end(), {{product->total, false}, {product->total, true}});
  } else if (const auto* sync = stmt.as<MmaSync>()) {
    for (const Access& operand : sync->operands) effects.push_back({operand, false});
    effects.insert(effects.end(), {{sync->total, false}, {sync->total, true}});
  } else if (const auto* copy = stmt.as<BulkCopy>()) {
    effects = {{{copy->source}, false}, {copy->target, true}};
  } else if (const auto* mbarrier = stmt.as<Mbarrier>()) {
    effects = {{mbarrier->at, mbarrier->changes()}};
  }
  return effects;
}

std::vector<Expr> exprsOf(const Stmt& stmt) {
  std::vector<Expr> exprs;
  const auto addGuard = [&](const Guard& guard) {
    for (const Condition& condition : guard) exprs.push_back(condition.slack);
  };
  if (const auto* loop = stmt.as<For>()) {
    if (!loop->isTrivial()) exprs.push_back(loop->extent);
  } else if (const auto* branch = stmt.as<If>()) {
    addGuard(branch->guard);
  } else if (const auto* shuffle = stmt.as<Shuffle>()) {
    exprs = {shuffle->source.index, shuffle->target.index, shuffle->lane.value_or(0)};
  } else if (const auto* uniform = stmt.as<UniformIndex>()) {
    exprs = {uniform->source.index, uniform->most};
  } else if (const auto* product = stmt.as<Mma>()) {
    exprs = {product->total.index, product->a.origin.index, product->b.origin.index, product->lane};
  } else if (const auto* copy = stmt.as<BulkCopy>()) {
    exprs = {copy->target.index, copy->at[0], copy->at[1], copy->at[2],
             copy->signal.value_or(Access{}).index};
  } else if (const auto* mbarrier = stmt.as<Mbarrier>()) {
    exprs = {mbarrier->at.index, mbarrier->parity};
  } else if (const auto* assignment = stmt.as<Assign>()) {
    for (const Lookup& lookup : assignment->lookups) {
      exprs.push_back(lookup.extent);
      addGuard(lookup.guard);
    }
    for (const ValueNode* node : nodesOf(*assignment)) {
      if (node->kind == ValueNode::Kind::Index) exprs.push_back(node->index);
      if (node->kind == ValueNode::Kind::Load) exprs.push_back(node->access.index);
      addGuard(node->guard);
    }
    for (const Access& target : assignment->targets) {
      exprs.push_back(target.index);
      if (target.block) exprs.push_back(*target.block);
    }
  }
  return exprs;
}

Assign rewriteExprs(Assign assignment, const std::function<Expr(const Expr&)>& rewrite) {
  rewriteNodes(assignment, [&](ValueNode& node) {
    node.index = rewrite(node.index);
    node.access.index = rewrite(node.access.index);
    node.guard = mapSlacks(std::move(node.guard), rewrite);
  });
  for (Lookup& lookup : assignment.lookups) lookup.guard = mapSlacks(lookup.guard, rewrite);
  for (Access& target : assignment.targets) target.index = rewrite(target.index);
  return assignment;
}

Assign rewriteAccesses(Assign assignment, const std::function<Access(Access)>& rewrite) {
  rewriteNodes(assignment, [&](ValueNode& node) {
    if (node.kind == ValueNode::Kind::Load) node.access = rewrite(node.access);
  });
  for (Access& target : assignment.targets) target = rewrite(target);
  return assignment;
}

void forEachStmt(const Body& body, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : body) {
    visit(stmt);
    if (const auto* loop = stmt.as<For>()) {
      forEachStmt(loop->body, visit);
    } else if (const auto* branch = stmt.as<If>()) {
      forEachStmt(branch->body, visit);
      forEachStmt(branch->otherwise, visit);
    }
  }
}

void forEachBody(Body& body, const std::function<void(Body&)>& visit) {
  for (Stmt& stmt : body) {
    if (auto* loop = stmt.as<For>()) {
      forEachBody(loop->body, visit);
    } else if (auto* branch = stmt.as<If>()) {
      forEachBody(branch->body, visit);
      forEachBody(branch->otherwise, visit);
    }
  }
  visit(body);
}

bool hasEffect(const Stmt& stmt, const std::function<bool(const Effect&)>& matches) {
  return anyStmt(stmt,
                 [&](const Stmt& each) { return std::ranges::any_of(effectsOf(each), matches); });
}

void substitute(Body& body, const Substitution& replacements) {
  const auto replaced = [&](const Expr& expr) {
    return fusewright::substitute(expr, replacements);
  };
  forEachBody(body, [&](Body& list) {
    for (Stmt& stmt : list) {
      if (auto* branch = stmt.as<If>()) {
        branch->guard = fusewright::substitute(branch->guard, replacements);
      } else if (auto* assignment = stmt.as<Assign>()) {
        *assignment = rewriteExprs(*assignment, replaced);
      } else if (auto* shuffle = stmt.as<Shuffle>()) {
        for (Access* access : {&shuffle->source, &shuffle->target})
          access->index = replaced(access->index);
        if (shuffle->lane) shuffle->lane = replaced(*shuffle->lane);
      } else if (auto* copy = stmt.as<BulkCopy>()) {
        for (Expr& each : copy->at) each = replaced(each);
        copy->target.index = replaced(copy->target.index);
        if (copy->signal) copy->signal->index = replaced(copy->signal->index);
      } else {
        for (const Expr& each : exprsOf(stmt))
          FW_ASSERT(replaced(each) == each, "a substitution cannot reach ", each);
      }
    }
  });
}

void rewriteAccesses(Body& body, const std::function<Access(Access)>& rewrite) {
  forEachBody(body, [&](Body& list) {
    for (Stmt& stmt : list) {
      if (auto* assignment = stmt.as<Assign>()) *assignment = rewriteAccesses(*assignment, rewrite);
      if (auto* copy = stmt.as<BulkCopy>()) copy->target = rewrite(copy->target);
      if (auto* shuffle = stmt.as<Shuffle>()) {
        for (Access* access : {&shuffle->source, &shuffle->target}) *access = rewrite(*access);
      }
      if (auto* product = stmt.as<Mma>()) {
        for (Access* access : {&product->total, &product->a.origin, &product->b.origin})
          *access = rewrite(*access);
      }
    }
  });
}

bool needsAllThreads(const Stmt& stmt) {
  return anyStmt(stmt, [](const Stmt& each) {
    return !is<For>(each) && !is<If>(each) && !is<Assign>(each) && !is<Allocate>(each) &&
           !is<AwaitPredecessor>(each);
  });
}

bool waitsForOtherBlocks(const Stmt& stmt) {
  return anyStmt(stmt, [](const Stmt& each) {
    return is<Sync>(each) && each.as<Sync>()->scope != SyncScope::Block;
  });
}

void number(Body& body) {
  int next = 0;
  numberFrom(body, next);
}

}  // namespace fusewright::kir
