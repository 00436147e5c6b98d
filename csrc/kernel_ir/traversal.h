// Searches and edits of statement lists that several passes make.
#pragma once

#include <algorithm>
#include <iterator>

#include "kernel_ir/statement.h"

namespace fusewright::kir {

inline void append(Body& body, Body more) { std::ranges::move(more, std::back_inserter(body)); }

// Whether the statement, or one within it, `matches`.
template <class Matches>
bool anyStmt(const Stmt& stmt, const Matches& matches) {
  const auto within = [&](const Body& body) {
    return std::ranges::any_of(body, [&](const Stmt& inner) { return anyStmt(inner, matches); });
  };
  if (matches(stmt)) return true;
  if (const auto* loop = stmt.as<For>()) return within(loop->body);
  const auto* branch = stmt.as<If>();
  return branch != nullptr && (within(branch->body) || within(branch->otherwise));
}

template <class Matches>
bool anyStmt(const Body& body, const Matches& matches) {
  return std::ranges::any_of(body, [&](const Stmt& stmt) { return anyStmt(stmt, matches); });
}

template <class Node>
bool is(const Stmt& stmt) {
  return stmt.as<Node>() != nullptr;
}

// Each statement of that kind, after those within it.
template <class Node, class Visit>
void forEach(Body& body, const Visit& visit) {
  forEachBody(body, [&](Body& list) {
    for (Stmt& stmt : list) {
      if (auto* node = stmt.as<Node>()) visit(*node);
    }
  });
}

// Takes the conditions that `hold` out of every branch. One with none left gives way to its body.
template <class Holds>
void dropConditions(Body& body, const Holds& hold) {
  forEachBody(body, [&](Body& list) {
    Body result;
    for (Stmt& stmt : list) {
      auto* branch = stmt.as<If>();
      if (branch != nullptr) std::erase_if(branch->guard, hold);
      if (branch != nullptr && branch->guard.empty()) {
        append(result, std::move(branch->body));
      } else {
        result.push_back(std::move(stmt));
      }
    }
    list = std::move(result);
  });
}

// The loop's only statement, if that is an assignment. If it stands in a branch, it sets `guard`.
inline const Assign* onlyAssignment(const For& loop, Guard& guard) {
  if (loop.body.size() != 1) return nullptr;
  const auto* branch = loop.body[0].as<If>();
  if (branch == nullptr || branch->body.size() != 1) return loop.body[0].as<Assign>();
  guard = branch->guard;
  return branch->body[0].as<Assign>();
}

}  // namespace fusewright::kir
