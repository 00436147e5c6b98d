// ops/matmul.h and scheduler/tiled_matmul.h.
#include "module.h"

namespace fusewright::python {

void bindProducts(nb::module_& m) {
  m.def("matmul", &matmul, "a"_a, "b"_a);
  m.def("wide_matmul", &wideMatmul, "a"_a, "b"_a, "matmul before it rounds to a half type.");
  m.def(
      "linear",
      [](TensorView* x, TensorView* weight, std::optional<TensorView*> bias) {
        return linear(x, weight, bias.value_or(nullptr));
      },
      "x"_a, "weight"_a, "bias"_a = nb::none());

  const MatmulTiles usual;
  nb::class_<MatmulTiles>(m, "MatmulTiles")
      .def(nb::init<int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, bool, bool, bool,
                    DataType, bool, bool, bool, int64_t, int64_t, int64_t>(),
           nb::kw_only(), "m"_a = usual.m, "n"_a = usual.n, "k"_a = usual.k,
           "stages"_a = usual.stages, "warps_m"_a = usual.warps_m, "warps_n"_a = usual.warps_n,
           "on_hopper"_a = usual.on_hopper, "a_along_k"_a = usual.a_along_k,
           "b_along_k"_a = usual.b_along_k, "result"_a = usual.result,
           "pads_result"_a = usual.pads_result, "spans_rows"_a = usual.spans_rows,
           "has_copy_role"_a = usual.has_copy_role, "blocks"_a = usual.blocks,
           "epilogue_warps"_a = usual.epilogue_warps, "band"_a = usual.band);
  m.def(
      "tiled_matmul",
      [](TensorView* a, TensorView* b, const MatmulTiles& tiles, std::optional<TensorView*> bias) {
        const TiledMatmul made = tiledMatmul(a, b, bias.value_or(nullptr), tiles);
        return std::tuple(made.a, made.b, made.c, made.result);
      },
      "a"_a, "b"_a, "tiles"_a, "bias"_a = nb::none(),
      "The three tiles in shared memory, and the product.");
  m.def("schedule_epilogue", &scheduleEpilogue, "tensor"_a, "tiles"_a, "has_columns"_a = true);
}

}  // namespace fusewright::python
