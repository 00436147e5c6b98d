#include "saved/products.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "runtime/allocation.h"
#include "runtime/shared_library.h"

namespace fusewright::saved {
namespace {

using View = BoundLibraryArgument::View;

// As cuBLAS has it: by columns, and so the transpose of a matrix that lies by rows.
struct ColumnMajor {
  View view;
  bool is_transposed;
  int64_t rows, columns, leading;
};

std::optional<ColumnMajor> asColumnMajor(const View& view) {
  const size_t rank = view.sizes.size();
  if (rank < 2 || rank > 3 || std::ranges::count(view.sizes, 0) > 0) return std::nullopt;
  for (const size_t inner : {rank - 1, rank - 2}) {
    const size_t outer = 2 * rank - 3 - inner;
    const int64_t leading = view.sizes[outer] == 1 ? view.sizes[inner] : view.strides[outer];
    if ((view.sizes[inner] == 1 || view.strides[inner] == 1) && leading >= view.sizes[inner])
      return ColumnMajor{view, inner != rank - 1, view.sizes[inner], view.sizes[outer], leading};
  }
  return std::nullopt;
}

// out = a @ b + addend, or with a bias along its rows in the place of that.
struct CublasProduct {
  ColumnMajor a, b, out;
  std::optional<ColumnMajor> addend = std::nullopt;
  std::optional<View> bias = std::nullopt;
};

std::optional<CublasProduct> asCublasProduct(const BoundLibraryCall& call, DataType dtype) {
  const bool is_linear = call.name == "aten::linear";
  if ((!is_linear && call.name != "aten::mm" && call.name != "aten::bmm") ||
      call.overload != "out" || !isFloating(dtype) || sizeOf(dtype) < 2)
    return std::nullopt;
  std::vector<View> views;
  for (const BoundLibraryArgument& argument : call.arguments) {
    if (const auto* view = std::get_if<View>(&argument.value)) views.push_back(*view);
  }
  if (views.size() != (is_linear ? 4 : 3)) return std::nullopt;
  if (is_linear) {
    std::ranges::reverse(views[1].sizes);
    std::ranges::reverse(views[1].strides);
  }
  const auto a = asColumnMajor(views[0]);
  const auto b = asColumnMajor(views[1]);
  const auto out = asColumnMajor(views.back());
  if (!a || !b || !out || out->is_transposed) return std::nullopt;
  if (!is_linear) return CublasProduct{*a, *b, *out};
  const View& term = views[2];
  if (term.sizes == Shape{out->rows} && (term.strides[0] == 1 || out->rows == 1) &&
      dtype != DataType::Double)
    return CublasProduct{*a, *b, *out, std::nullopt, term};
  const auto addend = asColumnMajor(term);
  if (!addend || addend->is_transposed || term.sizes != out->view.sizes) return std::nullopt;
  return CublasProduct{*a, *b, *out, addend};
}

// Its headers come only with a library of 400 MB, so the little that is needed is declared here.
class CublasLt {
 public:
  using Object = std::shared_ptr<void>;

  static CublasLt& get() {
    static auto* const library = new CublasLt;
    FW_CHECK(library->library_.isOpen(), "the program has a matrix product for cuBLAS, which was ",
             "not found; put its folder on LD_LIBRARY_PATH:", library->library_.failures());
    return *library;
  }

  template <class... Parameters>
  void call(const std::string& name, Parameters... parameters) const {
    const auto function = reinterpret_cast<int (*)(Parameters...)>(library_.find(name.c_str()));
    const int status = function(parameters...);
    FW_CHECK(status == 0, name, " failed with status ", status);
  }

  template <class... Parameters>
  Object create(const std::string& kind, Parameters... parameters) const {
    void* object = nullptr;
    call(kind + "Create", &object, parameters...);
    return {object, reinterpret_cast<int (*)(void*)>(library_.find((kind + "Destroy").c_str()))};
  }

  template <class T>
  void set(const std::string& kind, const Object& object, int attribute, T value) const {
    call(kind + "SetAttribute", object.get(), attribute, &value, sizeof(value));
  }

  void* handleFor(int device) {
    const std::lock_guard lock(mutex_);
    Object& handle = handles_[device];
    if (handle == nullptr) handle = create("cublasLt");
    return handle.get();
  }

 private:
  runtime::SharedLibrary library_{{"libcublasLt.so.13", "libcublasLt.so.12"}};
  std::mutex mutex_;
  std::map<int, Object> handles_;
};

class CublasCall {
 public:
  CublasCall(const CublasProduct& product, const std::vector<Tensor>& tensors)
      : product_(product), tensors_(tensors), result_(tensors[product.out.view.tensor]) {}

  void run(const RunOptions& options) const {
    constexpr int kMostWorkspaceBytes = 1;
    constexpr int kAlignmentOfFirst = 5;
    constexpr uint64_t kWorkspaceBytes = 32 << 20;
    const CublasLt::Object description = describe();
    const CublasLt::Object preference = cublas_.create("cublasLtMatmulPreference");
    cublas_.set("cublasLtMatmulPreference", preference, kMostWorkspaceBytes, kWorkspaceBytes);
    // Its result is the transpose of ours, so its factors are ours in reverse.
    const std::array matrices = {product_.b, product_.a, product_.addend.value_or(product_.out),
                                 product_.out};
    std::array<CublasLt::Object, 4> layouts;
    std::array<void*, 4> data{};
    for (size_t i = 0; i < matrices.size(); ++i) {
      layouts.at(i) = layoutOf(matrices.at(i));
      data.at(i) = addressOf(matrices.at(i).view);
      // It takes the bias to be aligned as the result is.
      void* bias = i >= 2 && product_.bias ? addressOf(*product_.bias) : nullptr;
      const uintptr_t bits = std::bit_cast<uintptr_t>(data.at(i)) | std::bit_cast<uintptr_t>(bias);
      cublas_.set("cublasLtMatmulPreference", preference, kAlignmentOfFirst + static_cast<int>(i),
                  uint32_t{1} << std::countr_zero(bits | 256));
    }
    struct {
      std::array<uint64_t, 8> algorithm;
      int64_t workspace_bytes;
      std::array<int32_t, 6> unread;
    } choice{};
    int found = 0;
    void* handle = cublas_.handleFor(result_.device());
    cublas_.call("cublasLtMatmulAlgoGetHeuristic", handle, description.get(), layouts[0].get(),
                 layouts[1].get(), layouts[2].get(), layouts[3].get(), preference.get(), 1, &choice,
                 &found);
    FW_CHECK(found > 0, "cuBLAS has no kernel for a product that gives ", result_);
    const Tensor workspace = runtime::allocateLike(
        {nullptr, DataType::UInt8, {choice.workspace_bytes + 1}, {1}, result_.device()}, options);
    std::array<double, 2> scales{};
    storeNumber(scales.data(), computeType(result_.dtype()), 1.0);
    storeNumber(&scales[1], computeType(result_.dtype()), product_.addend ? 1.0 : 0.0);
    cublas_.call("cublasLtMatmul", handle, description.get(), scales.data(), data[0],
                 layouts[0].get(), data[1], layouts[1].get(), &scales[1], data[2], layouts[2].get(),
                 data[3], layouts[3].get(), &choice.algorithm, workspace.data(),
                 choice.workspace_bytes, options.stream);
  }

 private:
  // A cudaDataType.
  static int typeOf(DataType type) {
    return type == DataType::Float    ? 0
           : type == DataType::Double ? 1
           : type == DataType::Half   ? 2
                                      : 14;
  }

  void* addressOf(const View& view) const {
    return static_cast<std::byte*>(tensors_[view.tensor].data()) +
           view.offset * sizeOf(result_.dtype());
  }

  CublasLt::Object describe() const {
    constexpr int kInFloat = 68;
    constexpr int kInDouble = 70;
    constexpr int kTransposesFirst = 3;
    constexpr int kEpilogue = 7;
    constexpr uint32_t kAddsBias = 4;
    constexpr int kBias = 8;
    const std::string kind = "cublasLtMatmulDesc";
    const DataType wide = computeType(result_.dtype());
    CublasLt::Object made =
        cublas_.create(kind, wide == DataType::Double ? kInDouble : kInFloat, typeOf(wide));
    cublas_.set<int32_t>(kind, made, kTransposesFirst, product_.b.is_transposed);
    cublas_.set<int32_t>(kind, made, kTransposesFirst + 1, product_.a.is_transposed);
    if (!product_.bias) return made;
    cublas_.set(kind, made, kEpilogue, kAddsBias);
    cublas_.set(kind, made, kBias, addressOf(*product_.bias));
    return made;
  }

  CublasLt::Object layoutOf(const ColumnMajor& matrix) const {
    constexpr int kBatches = 5;
    constexpr int kBatchStride = 6;
    const std::string kind = "cublasLtMatrixLayout";
    CublasLt::Object made =
        cublas_.create(kind, typeOf(result_.dtype()), matrix.rows, matrix.columns, matrix.leading);
    if (matrix.view.sizes.size() == 2) return made;
    cublas_.set(kind, made, kBatches, static_cast<int32_t>(matrix.view.sizes[0]));
    cublas_.set(kind, made, kBatchStride, matrix.view.strides[0]);
    return made;
  }

  CublasLt& cublas_ = CublasLt::get();
  const CublasProduct& product_;
  const std::vector<Tensor>& tensors_;
  const Tensor& result_;
};

}  // namespace

bool isCublasProduct(const BoundLibraryCall& call, DataType dtype) {
  return asCublasProduct(call, dtype).has_value();
}

void multiplyWithCublas(const BoundLibraryCall& call, const std::vector<Tensor>& tensors,
                        const RunOptions& options) {
  const std::optional<CublasProduct> product =
      tensors.empty() ? std::nullopt : asCublasProduct(call, tensors.back().dtype());
  FW_CHECK(product && !tensors.back().onHost(), "cuBLAS cannot run this call of ", call.name,
           ", so it needs a `library` handler");
  CublasCall(*product, tensors).run(options);
}

}  // namespace fusewright::saved
