#include "symbolic/expr_node.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <mutex>

#include "base/error.h"

namespace fusewright {
namespace {

using Node = Expr::Node;
using Kind = Expr::Kind;

struct NodeHash {
  size_t operator()(const Node* node) const { return node->hash; }
};

struct SameStructure {
  bool operator()(const Node* a, const Node* b) const {
    return a->kind == b->kind && a->role == b->role && a->value == b->value &&
           a->operands == b->operands && a->coefficients == b->coefficients && a->name == b->name;
  }
};

struct Pool {
  std::mutex mutex;
  absl::flat_hash_map<const Node*, std::weak_ptr<const Node>, NodeHash, SameStructure> nodes;
};

// Never destroyed: static expressions elsewhere may outlive any order of destruction.
Pool& pool() {
  static auto* instance = new Pool;
  return *instance;
}

void release(const Node* node) {
  {
    const std::scoped_lock lock(pool().mutex);
    // Another thread may have put a fresh twin in its place already.
    const auto entry = pool().nodes.find(node);
    if (entry != pool().nodes.end() && entry->first == node) pool().nodes.erase(entry);
  }
  delete node;
}

// Not absl::Hash, which differs between processes: the order of terms follows the hash.
size_t mix(size_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

bool isNonNegative(const Node& node) {
  const auto plain = [](const Expr& operand) { return operand.plainlyNonNegative(); };
  switch (node.kind) {
    case Kind::Symbol: return node.role != Expr::Role::Integer;
    case Kind::FloorDiv: return plain(node.operands[0]);
    case Kind::Mod: return true;
    case Kind::Max: return std::ranges::any_of(node.operands, plain);
    default:
      return node.value >= 0 && std::ranges::all_of(node.operands, plain) &&
             std::ranges::all_of(node.coefficients, [](int64_t c) { return c > 0; });
  }
}

void derive(Node& node) {
  node.hash = mix(mix(static_cast<size_t>(node.kind) + 1, node.value), 0);
  for (const char letter : node.name) node.hash = mix(node.hash, letter);
  for (const int64_t coefficient : node.coefficients) node.hash = mix(node.hash, coefficient);
  if (node.kind == Kind::Symbol) {
    node.symbol_bits = uint64_t{1} << (node.hash % 64);
    node.varies = node.role == Expr::Role::Index;
  }
  for (const Expr& operand : node.operands) {
    const Node& child = ExprBuilder::nodeOf(operand);
    node.hash = mix(node.hash, child.hash);
    node.symbol_bits |= child.symbol_bits;
    node.varies |= child.varies;
    node.written_out += child.written_out;
    node.depth = std::max(node.depth, child.depth + 1);
  }
  // Printing and evaluating take time in proportion, and nesting can double it at each step.
  constexpr int64_t kLargestExpression = 50'000;
  FW_CHECK(node.written_out <= kLargestExpression, "a size or an index has grown past ",
           kLargestExpression,
           " terms; compute deeply nested sizes on the host, and pass them as scalar inputs");
  // They recurse, too.
  constexpr int kDeepestExpression = 1000;
  FW_CHECK(node.depth <= kDeepestExpression, "a size or an index has grown past ",
           kDeepestExpression,
           " levels; compute deeply nested sizes on the host, and pass them as scalar inputs");
  node.non_negative = isNonNegative(node);
}

}  // namespace

Expr ExprBuilder::intern(Node node) {
  derive(node);
  const std::scoped_lock lock(pool().mutex);
  if (const auto entry = pool().nodes.find(&node); entry != pool().nodes.end()) {
    if (auto alive = entry->second.lock()) return Expr(std::move(alive));
    pool().nodes.erase(entry);
  }
  std::shared_ptr<const Node> fresh(new Node(std::move(node)), release);
  pool().nodes.emplace(fresh.get(), fresh);
  return Expr(std::move(fresh));
}

Expr Expr::constant(int64_t value) {
  constexpr int64_t kSmall = 32;
  static const auto* small = [] {
    auto* table = new std::vector<Expr>;
    for (int64_t i = -1; i <= kSmall; ++i) table->push_back(ExprBuilder::intern({.value = i}));
    return table;
  }();
  if (value >= -1 && value <= kSmall) return (*small)[value + 1];
  return ExprBuilder::intern({.value = value});
}

Expr::Expr() : Expr(constant(0)) {}

Expr Expr::symbol(std::string name, Role role) {
  return ExprBuilder::intern({.kind = Kind::Symbol, .role = role, .name = std::move(name)});
}

Kind Expr::kind() const { return node_->kind; }
const std::string& Expr::name() const { return node_->name; }
const std::vector<Expr>& Expr::operands() const { return node_->operands; }
int64_t Expr::offset() const { return node_->value; }
bool Expr::varies() const { return node_->varies; }
bool Expr::plainlyNonNegative() const { return node_->non_negative; }
size_t Expr::hash() const { return node_->hash; }

std::optional<int64_t> Expr::asConstant() const {
  if (kind() != Kind::Constant) return std::nullopt;
  return node_->value;
}

std::vector<Expr::Term> Expr::terms() const {
  if (kind() == Kind::Constant) return {};
  if (kind() != Kind::Sum) return {{1, *this}};
  std::vector<Term> result;
  result.reserve(operands().size());
  for (size_t i = 0; i < operands().size(); ++i) {
    result.push_back({node_->coefficients[i], operands()[i]});
  }
  return result;
}

std::vector<Expr> Expr::factors() const {
  FW_ASSERT(kind() != Kind::Sum && kind() != Kind::Constant, *this, " is not a monomial");
  return kind() == Kind::Product ? operands() : std::vector<Expr>{*this};
}

bool Expr::contains(const Expr& part) const {
  if (*this == part) return true;
  if ((part.node_->symbol_bits & ~node_->symbol_bits) != 0) return false;
  return std::ranges::any_of(operands(),
                             [&](const Expr& operand) { return operand.contains(part); });
}

bool Expr::before(const Expr& a, const Expr& b) {
  if (a == b) return false;
  const Node& x = *a.node_;
  const Node& y = *b.node_;
  if (const auto order =
          std::tie(x.varies, x.kind, x.name, x.hash, x.role, x.value, x.coefficients) <=>
          std::tie(y.varies, y.kind, y.name, y.hash, y.role, y.value, y.coefficients);
      order != 0) {
    return std::is_lt(order);
  }
  return std::ranges::lexicographical_compare(x.operands, y.operands, before);
}

}  // namespace fusewright
