#include "scheduler/stage/row_passes.h"

#include <algorithm>
#include <bit>

namespace fusewright {
namespace {

using Node = Stage::Node;

// Recomputing more than this for each element would cost more than the bytes that it saves.
constexpr int kMostRecomputedInstructions = 12;

uint64_t bit(int pass) { return uint64_t{1} << std::min(pass, 63); }

}  // namespace

std::vector<int> firstPasses(const Stage& stage, const std::vector<bool>& delayed) {
  std::vector<int> passes(stage.nodes.size());
  for (size_t id = 0; id < passes.size(); ++id) {
    for (const Stage::NodeId operand : stage.nodes[id].operands)
      passes[id] = std::max(passes[id], passes[operand]);
    if (stage.nodes[id].kind == Node::Kind::Reduce || (!delayed.empty() && delayed[id]))
      ++passes[id];
  }
  return passes;
}

std::vector<uint64_t> passesComputing(const Stage& stage, const std::vector<bool>& kept) {
  const std::vector<int> first = firstPasses(stage);
  std::vector<uint64_t> passes(stage.nodes.size());
  for (const Stage::Store& store : stage.stores) passes[store.value] |= bit(first[store.value]);
  for (size_t id = passes.size(); id-- > 0;) {
    const Node& node = stage.nodes[id];
    if (node.kind == Node::Kind::Reduce) {
      passes[id] = bit(first[id] - 1);
    } else if (!node.per_element || (!kept.empty() && kept[id])) {
      passes[id] = bit(first[id]);
    }
    for (const Stage::NodeId operand : node.operands) passes[operand] |= passes[id];
  }
  return passes;
}

std::vector<bool> computedForLaterPasses(const Stage& stage) {
  const std::vector<int> first = firstPasses(stage);
  const std::vector<uint64_t> passes = passesComputing(stage, {});
  std::vector<bool> kept(stage.nodes.size());
  for (size_t id = 0; id < kept.size(); ++id) {
    for (const Stage::NodeId operand : stage.nodes[id].operands) {
      const Node& node = stage.nodes[operand];
      kept[operand] = kept[operand] || (stage.nodes[id].per_element && first[id] > first[operand] &&
                                        node.per_element && node.kind == Node::Kind::Apply &&
                                        std::popcount(passes[operand]) > 1);
    }
  }
  return kept;
}

std::vector<bool> chooseKept(const Stage& stage, const std::vector<MemoryStream>& streams) {
  const size_t count = stage.nodes.size();
  // For each node, the bytes to keep and the instructions to spend, if it is to be recomputed.
  std::vector<int> bytes(count);
  std::vector<int> instructions(count);
  std::vector<bool> keep_itself(count);
  for (size_t id = 0; id < count; ++id) {
    const Node& node = stage.nodes[id];
    if (!node.per_element) continue;
    instructions[id] = instructionsFor(node);
    if (node.kind == Node::Kind::Load) {
      keep_itself[id] = !isCommon(stage, *std::ranges::find(streams, id, &MemoryStream::load));
    } else {
      for (size_t i = 0; i < node.operands.size(); ++i) {
        if (i > 0 && node.operands[i] == node.operands[i - 1]) continue;
        bytes[id] += bytes[node.operands[i]];
        instructions[id] += instructions[node.operands[i]];
      }
      keep_itself[id] = bytes[id] > sizeOf(node.dtype) ||
                        instructions[id] > kMostRecomputedInstructions ||
                        (bytes[id] == sizeOf(node.dtype) && instructions[id] > 1);
    }
    // These have several results, or buffers of their own.
    if (node.kind == Node::Kind::AlongRow || node.kind == Node::Kind::Result)
      keep_itself[id] = false;
    if (keep_itself[id]) {
      bytes[id] = sizeOf(node.dtype);
      instructions[id] = 0;
    }
  }
  // Consumers first, so that keeping a node releases those that it was computed from.
  const std::vector<int> first = firstPasses(stage);
  std::vector<bool> kept(count);
  std::vector<uint64_t> passes(count);
  for (const Stage::Store& store : stage.stores) passes[store.value] |= bit(first[store.value]);
  for (size_t id = count; id-- > 0;) {
    const Node& node = stage.nodes[id];
    kept[id] = keep_itself[id] && std::popcount(passes[id]) > 1;
    if (node.kind == Node::Kind::Reduce) passes[id] = bit(first[id] - 1);
    if (kept[id]) passes[id] = bit(first[id]);
    for (const Stage::NodeId operand : node.operands) passes[operand] |= passes[id];
  }
  return kept;
}

}  // namespace fusewright
