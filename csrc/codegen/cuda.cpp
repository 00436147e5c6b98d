#include "codegen/cuda.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <set>
#include <unordered_set>

#include "base/error.h"
#include "codegen/assignment.h"
#include "codegen/comments.h"
#include "codegen/tiles.h"
#include "kernel_ir/roles.h"
#include "symbolic/facts.h"

namespace fusewright {
namespace {

using codegen::Code;
using codegen::Helper;
using ParameterKind = CudaParameter::Kind;

// The prefix keeps it apart from CUDA's own functions, and shows its origin in a profile.
std::string entryName(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return c > 'z' || !std::isalnum(c); }, '_');
  return "fusewright_" + name;
}

std::vector<CudaParameter> parametersOf(const kir::Kernel& kernel,
                                        const codegen::IndexPrinter& indices) {
  std::vector<CudaParameter> parameters;
  for (kir::BufferId id = 0; id < kernel.buffers.size(); ++id) {
    if (kernel.buffers[id].memory == MemoryType::Global) {
      parameters.push_back({.kind = ParameterKind::Buffer, .id = id});
    }
  }
  std::set<std::pair<size_t, DataType>> scalars;
  bool has_lookup = false;
  kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
    const auto* assign = stmt.as<kir::Assign>();
    if (assign == nullptr) return;
    has_lookup |= !assign->lookups.empty();
    for (const kir::ValueNode* node : kir::nodesOf(*assign)) {
      if (node->kind == kir::ValueNode::Kind::Parameter) scalars.emplace(node->input, node->dtype);
    }
  });
  for (const auto& [input, dtype] : scalars) {
    parameters.push_back({.kind = ParameterKind::Scalar, .id = input, .dtype = dtype});
  }
  for (const Expr& symbol : kir::symbolsOf(kernel)) {
    const DataType dtype = indices.isScalarInput(symbol) ? DataType::Int64 : kernel.index_type;
    parameters.push_back(
        {.kind = ParameterKind::Symbol, .dtype = dtype, .symbol = symbol, .name = symbol.name()});
  }
  if (kernel.isCooperative()) parameters.push_back({.kind = ParameterKind::GridBarrier});
  for (size_t id = 0; id < kernel.tensor_maps.size(); ++id)
    parameters.push_back({.kind = ParameterKind::TensorMap, .id = id});
  if (has_lookup) parameters.push_back({.kind = ParameterKind::Fault});
  return parameters;
}

class KernelPrinter {
 public:
  explicit KernelPrinter(const kir::Kernel& kernel)
      : kernel_(kernel),
        indices_(writer_, kernel.signature, kernel.index_type),
        storage_(kernel, writer_, indices_) {}

  CudaSource print() {
    CudaSource source{.entry = entryName(kernel_.name),
                      .parameters = parametersOf(kernel_, indices_)};
    for (const ParallelType type : launchIndicesIn(kernel_.body)) {
      // CUDA's own are unsigned, and would make the arithmetic around them so.
      if (kernel_.roles.empty() || isBlock(type)) declare(type, kir::launchIndex(type).name());
    }
    if (kernel_.starts_early) writer_.line(R"(asm volatile("griddepcontrol.launch_dependents;");)");
    storage_.declareShared();
    kernel_.roles.empty() ? printBody(kernel_.body) : printRoles();
    for (const auto& [name, value] : indices_.inverses())
      source.parameters.push_back({.kind = ParameterKind::Symbol, .symbol = value, .name = name});

    const std::string function = heading(source);
    source.text = str("using Index = ", writer_.prelude.typeName(kernel_.index_type), ";\n",
                      writer_.prelude.text(), "\n", function);
    source.line_positions.assign(std::ranges::count(source.text, '\n'), -1);
    for (const codegen::Writer::Line& line : writer_.lines()) {
      source.text += line.text + '\n';
      source.line_positions.push_back(line.position);
    }
    source.text += "}\n";
    source.line_positions.push_back(-1);
    return source;
  }

 private:
  // To save registers, the CUDA compiler moves each load of such a kernel down to its use, so that
  // few are in flight. It does not once it is told that one block on an SM is enough.
  bool streamsIntoReduction() const {
    const auto isScratch = [](const kir::Buffer& buffer) { return buffer.is_scratch; };
    return std::ranges::any_of(kernel_.buffers, isScratch) &&
           std::ranges::all_of(kernel_.buffers, [&](const kir::Buffer& buffer) {
             return buffer.memory != MemoryType::Shared || isScratch(buffer);
           });
  }

  bool movesRegisters() const { return !kernel_.roles.empty() && kernel_.roles[0].registers > 0; }

  std::string heading(const CudaSource& source) {
    std::string text = "extern \"C\" __global__ void ";
    if (const auto threads = kernel_.threadsPerBlock().asConstant()) {
      const int64_t blocks = streamsIntoReduction() || movesRegisters() ? 1 : kernel_.blocks_per_sm;
      text += str("__launch_bounds__(", *threads, blocks > 0 ? str(", ", blocks) : "", ") ");
    }
    if (kernel_.cluster) {
      text += str("__cluster_dims__(",
                  join(kBlockTypes, ", ",
                       [&](ParallelType type) {
                         return str(type == kernel_.cluster ? kernel_.blocksPerCluster() : 1);
                       }),
                  ") ");
    }
    text += source.entry + "(\n";
    for (const CudaParameter& parameter : source.parameters) {
      const bool is_buffer = parameter.kind == ParameterKind::Buffer;
      text +=
          str("    ", declaration(parameter), &parameter == &source.parameters.back() ? "" : ",",
              is_buffer ? codegen::labelComment(kernel_.buffers[parameter.id]) : "", "\n");
    }
    return text + ") {\n";
  }

  std::string declaration(const CudaParameter& parameter) {
    switch (parameter.kind) {
      case ParameterKind::Buffer: return storage_.parameter(parameter.id);
      case ParameterKind::Scalar:
        return str(writer_.prelude.typeName(parameter.dtype), " ",
                   codegen::scalarName(parameter.id, parameter.dtype));
      case ParameterKind::Symbol:
        return str(writer_.prelude.typeName(parameter.dtype), " ", parameter.name);
      case ParameterKind::GridBarrier: return "unsigned* arrivals";
      case ParameterKind::TensorMap:
        return str("const __grid_constant__ TensorMap map", parameter.id);
      case ParameterKind::Fault: return "unsigned* fault";
    }
    FW_BUG("unknown kind of parameter");
  }

  static std::vector<ParallelType> launchIndicesIn(const kir::Body& body) {
    std::unordered_set<Expr> used;
    kir::forEachStmt(body, [&](const kir::Stmt& stmt) {
      const auto* loop = stmt.as<kir::For>();
      if (loop != nullptr && isLaunch(loop->type)) used.insert(kir::launchIndex(loop->type));
      for (const Expr& expr : kir::exprsOf(stmt)) {
        for (const Expr& symbol : symbolsOf(expr)) used.insert(symbol);
      }
    });
    std::vector<ParallelType> types;
    std::ranges::copy_if(kLaunchTypes, std::back_inserter(types),
                         [&](ParallelType type) { return used.contains(kir::launchIndex(type)); });
    return types;
  }

  void declare(ParallelType type, const std::string& value) {
    indices_.rename(kir::launchIndex(type), toString(type));
    const bool is_reversed = type == ParallelType::BIDy && kernel_.last_blocks_first;
    writer_.line(
        str("const Index ", type, " = ", is_reversed ? "gridDim.y - 1 - " : "", value, ";"));
  }

  void printRoles() {
    // The shuffle shows the CUDA compiler that a warp stays together.
    writer_.line("const Index warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);");
    writer_.line("const Index lane = threadIdx.x % 32;");
    for (const kir::Role& role : kernel_.roles) {
      const size_t number = &role - kernel_.roles.data();
      const std::string is_own = str("if (warp < ", role.first_warp + role.span, ")");
      writer_.position = -1;
      number == 0 ? writer_.open(is_own) : writer_.otherwise(is_own);
      writer_.line(str("// role ", number));
      if (const int64_t at_start = kernel_.registersAtStart(kernel_.target);
          movesRegisters() && role.registers != at_start) {
        writer_.line(str("asm volatile(\"setmaxnreg.", role.registers > at_start ? "inc" : "dec",
                         ".sync.aligned.u32 ", role.registers, ";\");"));
      }
      if (role.span > role.warps)
        writer_.line(str("if (warp >= ", role.first_warp + role.warps, ") return;"));
      const kir::Body body = kir::bodyOf(kernel_, number);
      declareThreadIndices(role, launchIndicesIn(body));
      printScope(body);
    }
    writer_.close();
  }

  void declareThreadIndices(const kir::Role& role, const std::vector<ParallelType>& used) {
    const Expr warp = Expr::symbol("role_warp", Expr::Role::Index);
    const Expr lane = Expr::symbol("lane", Expr::Role::Index);
    Facts facts;
    facts.bound(warp, role.warps);
    facts.bound(lane, kWarpSize);
    indices_.forgetTemporaries();
    writer_.line(str("const Index role_warp = warp - ", role.first_warp, ";"));
    Expr rest = warp * kWarpSize + lane;
    for (const ParallelType type : kThreadTypes) {
      if (std::ranges::count(used, type) > 0)
        declare(type, indices_.print(facts.simplify(floorMod(rest, kernel_.launch[type]))).text);
      rest = facts.simplify(floorDiv(rest, kernel_.launch[type]));
    }
  }

  // Barrier 0 is that of all roles, and each has the one after its number. With bar.sync, all of a
  // block's threads would have to run the same instruction.
  std::string namedBarrier(kir::RoleSet roles) const {
    int64_t warps = 0;
    for (size_t role = 0; role < kernel_.roles.size(); ++role)
      warps += (roles & kir::onlyRole(role)) != 0 ? kernel_.roles[role].warps : 0;
    return str("asm volatile(\"barrier.sync ",
               std::has_single_bit(roles) ? std::bit_width(roles) : 0, ", ", warps * kWarpSize,
               R"(;" ::: "memory");)");
  }

  void printBody(const kir::Body& body) {
    for (const kir::Stmt& stmt : body) {
      indices_.forgetTemporaries();
      writer_.position = stmt.position;
      std::visit([&](const auto& node) { printNode(node, stmt); }, stmt.node);
    }
  }

  void printScope(const kir::Body& body) {
    storage_.enterScope();
    printBody(body);
    storage_.leaveScope();
  }

  void printNode(const kir::For& loop, const kir::Stmt& stmt) {
    if (loop.isTrivial()) return printTrivial(loop);
    const std::string extent = indices_.print(loop.extent).within(Code::Binding::Sum);
    const std::string& index = loop.index.name();
    const bool unrolls = loop.type == ParallelType::Unroll;
    if (unrolls) writer_.line("#pragma unroll");
    // NVRTC would unroll it whole in every copy, and can then take hours over a long fold.
    constexpr int64_t kLongLoop = 16;
    if (!unrolls && unrolled_depth_ > 0 && loop.extent.asConstant() > kLongLoop)
      writer_.line("#pragma unroll 4");
    writer_.open(str("for (Index ", index, " = 0; ", index, " < ", extent, "; ++", index, ")"));
    unrolled_depth_ += unrolls ? 1 : 0;
    printScope(loop.body);
    unrolled_depth_ -= unrolls ? 1 : 0;
    writer_.position = stmt.end_position;
    writer_.close();
  }

  void printTrivial(const kir::For& loop) {
    if (loop.index.kind() != Expr::Kind::Symbol) return printBody(loop.body);
    const std::string outer_name =
        indices_.rename(loop.index, isLaunch(loop.type) ? toString(loop.type) : "Index(0)");
    printBody(loop.body);
    indices_.rename(loop.index, outer_name);
  }

  void printNode(const kir::If& branch, const kir::Stmt& stmt) {
    writer_.open(str("if (", indices_.print(branch.guard).text, ")"));
    printScope(branch.body);
    if (!branch.otherwise.empty()) {
      writer_.position = stmt.position;
      writer_.otherwise();
      printScope(branch.otherwise);
    }
    writer_.position = stmt.end_position;
    writer_.close();
  }

  void printNode(const kir::Allocate& allocate, const kir::Stmt& /*stmt*/) {
    if (kernel_.buffers[allocate.buffer].memory == MemoryType::Local) {
      storage_.declareRegisters(allocate.buffer);
    }
  }

  void printNode(const kir::Assign& assign, const kir::Stmt& /*stmt*/) {
    codegen::printAssign(assign, writer_, indices_, storage_);
  }

  void printNode(const kir::Shuffle& shuffle, const kir::Stmt& /*stmt*/) {
    const DataType dtype = kernel_.buffers[shuffle.source.buffer].dtype;
    const std::string source = storage_.read(shuffle.source).text;
    const auto exchange = [&](const std::string& value) {
      if (shuffle.lane)
        return str("__shfl_sync(0xffffffff, ", value, ", ", indices_.print(*shuffle.lane).text,
                   ")");
      return str("__shfl_xor_sync(0xffffffff, ", value, ", ", shuffle.lane_mask, ")");
    };
    const std::string type = writer_.prelude.typeName(dtype);
    std::string value = exchange(source);
    if (isNarrowReal(dtype)) {
      value =
          str(type, "{(decltype(", type, "::bits))", exchange(str("(int)", source, ".bits")), "}");
    } else if (sizeOf(dtype) < 4) {
      value = str("(", type, ")", exchange("(int)" + source));
    }
    storage_.write(shuffle.target, {value});
  }

  void printNode(const kir::UniformIndex& uniform, const kir::Stmt& /*stmt*/) {
    writer_.line(str("const Index ", uniform.symbol.name(), " = Index(",
                     storage_.read(uniform.source).text, ");"));
  }

  static void printNode(const kir::Collective& /*collective*/, const kir::Stmt& /*stmt*/) {
    FW_BUG("lowering left a collective unexpanded");
  }

  template <class Node>
    requires requires(codegen::TilePrinter tiles, Node node) { tiles.print(node); }
  void printNode(const Node& node, const kir::Stmt& /*stmt*/) {
    codegen::TilePrinter(kernel_, writer_, indices_).print(node);
  }

  void printNode(const kir::AwaitCopies& wait, const kir::Stmt& /*stmt*/) {
    writer_.prelude.use(Helper::CopyAsync);
    writer_.line(str("awaitCopies<", wait.in_flight, ">();"));
  }

  void printNode(const kir::ClusterStart& start, const kir::Stmt& /*stmt*/) {
    writer_.prelude.use(Helper::ClusterSync);
    writer_.line(start.waits ? "clusterWait();  // until its blocks have all started"
                             : "clusterArrive();");
  }

  void printNode(kir::AwaitPredecessor /*wait*/, const kir::Stmt& /*stmt*/) {
    writer_.line(R"(asm volatile("griddepcontrol.wait;" ::: "memory");)");
  }

  void printNode(const kir::Arrive& arrive, const kir::Stmt& /*stmt*/) {
    writer_.line(arrive.scope == kir::SyncScope::Grid
                     ? str("const unsigned arrival", ++arrivals_, " = gridArrive(arrivals);")
                     : "clusterRelease();");
  }

  void printNode(const kir::Sync& sync, const kir::Stmt& /*stmt*/) {
    if (sync.has_proxy_fence) {
      writer_.prelude.use(Helper::ProxyFence);
      writer_.line("proxyFence();");
    }
    std::string call = kernel_.roles.empty() ? "__syncthreads();" : namedBarrier(sync.roles);
    if (sync.scope == kir::SyncScope::Cluster) {
      writer_.prelude.use(Helper::ClusterSync);
      call = sync.has_arrived ? "clusterAcquire();" : "clusterSync();";
    } else if (sync.scope == kir::SyncScope::Grid) {
      writer_.prelude.use(Helper::GridSync);
      call = sync.has_arrived ? str("gridWait(arrivals, arrival", arrivals_, ");")
                              : "gridSync(arrivals);";
    }
    writer_.line(
        str(call, sync.reason.empty() ? "" : "  // ", codegen::escapeForComment(sync.reason)));
  }

  const kir::Kernel& kernel_;
  codegen::Writer writer_;
  codegen::IndexPrinter indices_;
  codegen::Storage storage_;
  int arrivals_ = 0;
  int unrolled_depth_ = 0;
};

}  // namespace

CudaSource emitCuda(const kir::Kernel& kernel) { return KernelPrinter(kernel).print(); }

}  // namespace fusewright
