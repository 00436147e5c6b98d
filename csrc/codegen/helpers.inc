// The CUDA text of each Helper.
//
//   FW_HELPER(Enumerator, text, the helpers that it uses...)

FW_HELPER(Half, R"(
struct Half {
  unsigned short bits;
};
__device__ inline float toFloat(Half a) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(a.bits));
  return result;
}
)")

FW_HELPER(BFloat16, R"(
struct BFloat16 {
  unsigned short bits;
};
__device__ inline float toFloat(BFloat16 a) { return __uint_as_float(unsigned(a.bits) << 16); }
)")

// The instruction that converts a pair is the faster one even for a single value.
FW_HELPER(ToHalf, R"(
__device__ inline unsigned toHalfPair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
__device__ inline Half toHalf(float a) { return {(unsigned short)toHalfPair(a, 0)}; }
)", Helper::Half)

FW_HELPER(ToBFloat16, R"(
__device__ inline unsigned toBFloat16Pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
__device__ inline BFloat16 toBFloat16(float a) { return {(unsigned short)toBFloat16Pair(a, 0)}; }
)", Helper::BFloat16)

FW_HELPER(ByteToFloat, R"(
// The compiler would pick the conversion from 8 or 16 bits, which is four times slower.
__device__ inline float byteToFloat(unsigned char a) {
  float wide;
  asm("cvt.rn.f32.s32 %0, %1;" : "=f"(wide) : "r"(int(a)));
  return wide;
}
// It would even then, so the byte becomes the low bits of 2^23 + 128.
__device__ inline float signedByteToFloat(unsigned char a) { return __uint_as_float(0x4b000080u ^ a) - 8388736.0f; }
)")

FW_HELPER(ToInt64, R"(
// Truncates and saturates; NaN gives 0.
__device__ inline long long toInt64(float a) { return a != a ? 0 : __float2ll_rz(a); }
__device__ inline long long toInt64(double a) { return a != a ? 0 : __double2ll_rz(a); }
)")

// Dividing by zero, even where the result is unused, would let the compiler drop the guard that
// says so.
FW_HELPER(UnsignedDivision, R"(
// For a >= 0. A zero divisor gives quotient 0.
template <class I>
__device__ I udiv(I a, I b) {
  const I quotient = sizeof(I) == 4 ? unsigned(a) / unsigned(b == 0 ? 1 : b)
                                    : (unsigned long long)a / (b == 0 ? 1 : b);
  return b == 0 ? 0 : quotient;
}
template <class I>
__device__ I umod(I a, I b) { return a - udiv(a, b) * b; }
)")

FW_HELPER(FloorDivision, R"(
// Rounds down, for b >= 0. A zero divisor gives quotient 0.
template <class I>
__device__ I floorDiv(I a, I b) {
  const I flip = a < 0 && b != 0 ? -1 : 0;
  return udiv(a ^ flip, b) ^ flip;
}
template <class I>
__device__ I floorMod(I a, I b) { return I(a - (unsigned long long)floorDiv(a, b) * b); }
)", Helper::UnsignedDivision)

FW_HELPER(Extremes, R"(
template <class I>
__device__ I minOf(I a, I b) { return a < b ? a : b; }
template <class I>
__device__ I maxOf(I a, I b) { return a > b ? a : b; }
)")

// The memcpy calls are between locals, and compile to nothing.
FW_HELPER(Packed, R"(
template <class T, int N>
struct Vector {
  static constexpr int bytes = N * sizeof(T);
  unsigned words[(bytes + 3) / 4];
};

// Elements in 32-bit registers: small ones share a register, and types can share the storage.
template <class T>
struct Packed {
  unsigned* words;

  __device__ T operator[](unsigned i) const {
    const unsigned byte = i * sizeof(T);
    const unsigned bits[2] = {words[byte / 4] >> byte % 4 * 8, words[(byte + sizeof(T) - 1) / 4]};
    T value;
    memcpy(&value, bits, sizeof(T));
    return value;
  }
  __device__ void set(unsigned i, T value) const {
    Vector<T, 1> one = {};
    memcpy(one.words, &value, sizeof(T));
    set(i, one);
  }

  // For these, i is a multiple of N.
  template <int N>
  __device__ Vector<T, N> get(unsigned i) const {
    const unsigned byte = i * sizeof(T);
    Vector<T, N> v;
#pragma unroll
    for (int k = 0; k * 4 < v.bytes; ++k) v.words[k] = words[byte / 4 + k];
    if constexpr (N * sizeof(T) < 4) v.words[0] >>= byte % 4 * 8;
    return v;
  }
  template <int N>
  __device__ void set(unsigned i, Vector<T, N> v) const {
    const unsigned byte = i * sizeof(T);
    if constexpr (N * sizeof(T) < 4) {
      const unsigned mask = ((1u << 8 * v.bytes) - 1) << byte % 4 * 8;
      v.words[0] = (words[byte / 4] & ~mask) | (v.words[0] << byte % 4 * 8 & mask);
    }
#pragma unroll
    for (int k = 0; k * 4 < v.bytes; ++k) words[byte / 4 + k] = v.words[k];
  }
};
)")

FW_HELPER(Splat, R"(
template <int N, class T>
__device__ Vector<T, N> splat(T value) {
  Vector<T, N> v = {};
#pragma unroll
  for (int i = 0; i < N; ++i) Packed<T>{v.words}.set(i, value);
  return v;
}
)", Helper::Packed)

FW_HELPER(Convert, R"(
template <class To, class From, int N, class Cast>
__device__ Vector<To, N> convert(Vector<From, N> from, Cast cast) {
  Vector<To, N> to = {};
#pragma unroll
  for (int i = 0; i < N; ++i) Packed<To>{to.words}.set(i, cast(Packed<From>{from.words}[i]));
  return to;
}
)", Helper::Packed)

FW_HELPER(ToHalfVector, R"(
template <int N>
__device__ Vector<Half, N> toHalf(Vector<float, N> from) {
  const Packed<float> a{from.words};
  Vector<Half, N> to;
#pragma unroll
  for (int i = 0; i < N; i += 2) to.words[i / 2] = toHalfPair(a[i], a[i + 1]);
  return to;
}
)", Helper::Packed, Helper::ToHalf)

FW_HELPER(ToBFloat16Vector, R"(
template <int N>
__device__ Vector<BFloat16, N> toBFloat16(Vector<float, N> from) {
  const Packed<float> a{from.words};
  Vector<BFloat16, N> to;
#pragma unroll
  for (int i = 0; i < N; i += 2) to.words[i / 2] = toBFloat16Pair(a[i], a[i + 1]);
  return to;
}
)", Helper::Packed, Helper::ToBFloat16)

// NVRTC splits a memcpy to or from memory into bytes, even when told the alignment, so these spell
// out the instruction.
FW_HELPER(Shared, R"(
// A buffer in the shared arena. Its accesses stay in order, whatever types share the bytes.
template <class T, unsigned Swizzle = 16>
struct Shared {
  unsigned address;
  __device__ unsigned addressOf(unsigned i) const {
    const unsigned at = address + i * unsigned(sizeof(T));
    return at ^ (at >> 3 & Swizzle - 16);
  }

  __device__ T operator[](unsigned i) const { return Packed<T>{get<1>(i).words}[0]; }
  __device__ void set(unsigned i, T value) const { set(i, splat<1>(value)); }

  template <int N>
  __device__ Vector<T, N> get(unsigned i) const {
    const unsigned at = addressOf(i);
    constexpr int bytes = N * sizeof(T);
    Vector<T, N> v;
    unsigned* w = v.words;
    if constexpr (bytes == 1) asm volatile("ld.shared.u8 %0, [%1];" : "=r"(w[0]) : "r"(at));
    if constexpr (bytes == 2) asm volatile("ld.shared.u16 %0, [%1];" : "=r"(w[0]) : "r"(at));
    if constexpr (bytes == 4) asm volatile("ld.shared.u32 %0, [%1];" : "=r"(w[0]) : "r"(at));
    if constexpr (bytes == 8)
      asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "r"(at));
    if constexpr (bytes == 16)
      asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(at));
    return v;
  }
  template <int N>
  __device__ void set(unsigned i, Vector<T, N> v) const {
    const unsigned at = addressOf(i);
    constexpr int bytes = N * sizeof(T);
    const unsigned* w = v.words;
    if constexpr (bytes == 1) asm volatile("st.shared.u8 [%0], %1;" :: "r"(at), "r"(w[0]));
    if constexpr (bytes == 2) asm volatile("st.shared.u16 [%0], %1;" :: "r"(at), "r"(w[0]));
    if constexpr (bytes == 4) asm volatile("st.shared.u32 [%0], %1;" :: "r"(at), "r"(w[0]));
    if constexpr (bytes == 8)
      asm volatile("st.shared.v2.u32 [%0], {%1, %2};" :: "r"(at), "r"(w[0]), "r"(w[1]));
    if constexpr (bytes == 16)
      asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};"
                   :: "r"(at), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
  }
};
)", Helper::Splat)

FW_HELPER(LoadInput, R"(
// For memory that nothing writes, where the pointer's type cannot matter.
template <int N, class T>
__device__ Vector<T, N> loadInput(const T* at) {
  constexpr int bytes = N * sizeof(T);
  if constexpr (bytes == 2) {
    return {{*(const unsigned short*)at}};
  } else if constexpr (bytes == 4) {
    return {{*(const unsigned*)at}};
  } else if constexpr (bytes == 8) {
    const uint2 v = *(const uint2*)at;
    return {{v.x, v.y}};
  } else {
    const uint4 v = *(const uint4*)at;
    return {{v.x, v.y, v.z, v.w}};
  }
}
)", Helper::Packed)

FW_HELPER(LoadGlobal, R"(
template <int N, class T>
__device__ Vector<T, N> loadGlobal(const T* pointer) {
  const size_t at = __cvta_generic_to_global(pointer);
  constexpr int bytes = N * sizeof(T);
  Vector<T, N> v;
  unsigned* w = v.words;
  if constexpr (bytes == 2) asm volatile("ld.global.u16 %0, [%1];" : "=r"(w[0]) : "l"(at) : "memory");
  if constexpr (bytes == 4) asm volatile("ld.global.u32 %0, [%1];" : "=r"(w[0]) : "l"(at) : "memory");
  if constexpr (bytes == 8)
    asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(at) : "memory");
  if constexpr (bytes == 16)
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(at) : "memory");
  return v;
}
)", Helper::Packed)

FW_HELPER(StoreGlobal, R"(
template <int N, class T>
__device__ void storeGlobal(T* pointer, Vector<T, N> v) {
  const size_t at = __cvta_generic_to_global(pointer);
  constexpr int bytes = N * sizeof(T);
  const unsigned* w = v.words;
  if constexpr (bytes == 2) asm volatile("st.global.u16 [%0], %1;" :: "l"(at), "r"(w[0]) : "memory");
  if constexpr (bytes == 4) asm volatile("st.global.u32 [%0], %1;" :: "l"(at), "r"(w[0]) : "memory");
  if constexpr (bytes == 8)
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" :: "l"(at), "r"(w[0]), "r"(w[1]) : "memory");
  if constexpr (bytes == 16)
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                 :: "l"(at), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
}
)", Helper::Packed)

FW_HELPER(GridSync, R"(
// The blocks' steps add up to 2^31, so the last to arrive flips the top bit and leaves the other
// bits zero for the next barrier. It releases this block's writes, and acquires the others'.
__device__ inline unsigned gridArrive(unsigned* arrivals) {
  // The bit cannot flip before this block arrives. Reading it now saves a trip to memory later.
  const bool is_first = (threadIdx.x | threadIdx.y | threadIdx.z) == 0;
  unsigned before = 0;
  if (is_first) asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(before) : "l"(arrivals) : "memory");
  __syncthreads();
  if (is_first) {
    const unsigned others = gridDim.x * gridDim.y * gridDim.z - 1;
    const unsigned step = (blockIdx.x | blockIdx.y | blockIdx.z) == 0 ? 0x80000000u - others : 1;
    asm volatile("red.release.gpu.add.u32 [%0], %1;" :: "l"(arrivals), "r"(step) : "memory");
  }
  return before;
}
__device__ inline void gridWait(unsigned* arrivals, unsigned before) {
  if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) {
    unsigned now;
    do {
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(arrivals) : "memory");
    } while (((before ^ now) & 0x80000000u) == 0);
  }
  __syncthreads();
}
__device__ inline void gridSync(unsigned* arrivals) { gridWait(arrivals, gridArrive(arrivals)); }
)")

FW_HELPER(LoadUnaligned, R"(
// 16 bytes from any element: the two aligned vectors that hold them, shifted together.
template <int N, class T>
__device__ Vector<T, N> loadUnaligned(const T* at) {
  const unsigned skip = size_t(at) & 15;
  const uint4* aligned = (const uint4*)((const char*)at - skip);
  const uint4 low = aligned[0], high = aligned[1];
  unsigned w[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int k = 0; k < 6; ++k) w[k] = skip & 8 ? w[k + 2] : w[k];
#pragma unroll
  for (int k = 0; k < 5; ++k) w[k] = skip & 4 ? w[k + 1] : w[k];
  Vector<T, N> v;
#pragma unroll
  for (int k = 0; k < 4; ++k) v.words[k] = sizeof(T) < 4 ? __funnelshift_r(w[k], w[k + 1], skip * 8) : w[k];
  return v;
}
)", Helper::Packed)

FW_HELPER(CopyAsync, R"(
template <int N, class T, unsigned Swizzle>
__device__ void copyAsync(Shared<T, Swizzle> to, unsigned i, const T* from) {
  const unsigned at = to.addressOf(i);
  const size_t source = __cvta_generic_to_global(from);
  if constexpr (N * sizeof(T) == 16) asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" :: "r"(at), "l"(source));
  else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: "r"(at), "l"(source), "n"(N * sizeof(T)));
}
template <int InFlight>
__device__ void awaitCopies() {
  asm volatile("cp.async.commit_group; cp.async.wait_group %0;" :: "n"(InFlight) : "memory");
}
)", Helper::Shared)

FW_HELPER(ClusterSync, R"(
__device__ inline void clusterArrive() { asm volatile("barrier.cluster.arrive.relaxed;"); }
__device__ inline void clusterWait() { asm volatile("barrier.cluster.wait;"); }
__device__ inline void clusterSync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
__device__ inline void clusterRelease() { __syncthreads(); asm volatile("barrier.cluster.arrive;" ::: "memory"); }
__device__ inline void clusterAcquire() { asm volatile("barrier.cluster.wait;" ::: "memory"); __syncthreads(); }
)")

FW_HELPER(StoreToBlock, R"(
// To the same buffer in another block of the cluster.
template <class T>
__device__ void storeToBlock(Shared<T> to, unsigned i, unsigned block, T value) {
  unsigned at;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(at) : "r"(to.address + i * unsigned(sizeof(T))), "r"(block));
  const Vector<T, 1> v = splat<1>(value);
  const unsigned* w = v.words;
  if constexpr (sizeof(T) == 1) asm volatile("st.shared::cluster.u8 [%0], %1;" :: "r"(at), "r"(w[0]));
  if constexpr (sizeof(T) == 2) asm volatile("st.shared::cluster.u16 [%0], %1;" :: "r"(at), "r"(w[0]));
  if constexpr (sizeof(T) == 4) asm volatile("st.shared::cluster.u32 [%0], %1;" :: "r"(at), "r"(w[0]));
  if constexpr (sizeof(T) == 8) asm volatile("st.shared::cluster.v2.u32 [%0], {%1, %2};" :: "r"(at), "r"(w[0]), "r"(w[1]));
}
)", Helper::Shared)

// With m = ceil(2^62 / b), a * m / 2^62 exceeds a / b by less than 1 / b.
FW_HELPER(FastDivision, R"(
// a / b for 0 <= a, b < 2^31, given `inverse` = (2^62 - 1) / b. A zero divisor gives 0.
__device__ inline int divideBy(int a, long long inverse) {
  const unsigned long long m = 2ULL * (inverse + 1);
  const unsigned twice = 2u * a;
  return ((m >> 32) * twice + __umulhi(unsigned(m), twice)) >> 32;
}
)")

FW_HELPER(RoundToBFloat16, R"(
__device__ inline float roundToBFloat16(float a) { return __uint_as_float(toBFloat16Pair(0, a)); }
)", Helper::ToBFloat16)

FW_HELPER(E4M3, R"(
struct E4M3 {
  unsigned char bits;
};
__device__ inline float toFloat(E4M3 a) {
#if __CUDA_ARCH__ >= 890
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)a.bits));
  return toFloat(Half{(unsigned short)pair});
#else
  const unsigned rest = a.bits & 0x7f;
  return toFloat(Half{(unsigned short)((a.bits & 0x80) << 8 | (rest == 0x7f ? 0x7fff : rest << 7))}) * 256.0f;
#endif
}
)", Helper::Half)

FW_HELPER(E5M2, R"(
struct E5M2 {
  unsigned char bits;
};
__device__ inline float toFloat(E5M2 a) { return toFloat(Half{(unsigned short)(a.bits << 8)}); }
)", Helper::Half)

FW_HELPER(E8M0, R"(
struct E8M0 {
  unsigned char bits;
};
__device__ inline float toFloat(E8M0 a) {
  return __uint_as_float(unsigned(a.bits) << 23 | (a.bits == 0 || a.bits == 255 ? 0x400000 : 0));
}
)")

FW_HELPER(ToFloat8, R"(
// For a GPU with no instruction for it. `Last` is the code of all that is too large.
template <int FractionBits, int Bias, unsigned Last>
__device__ unsigned roundToFloat8(float a) {
  constexpr int dropped = 23 - FractionBits;
  const unsigned sign = __float_as_uint(a) >> 24 & 0x80, bits = __float_as_uint(a) & 0x7fffffff;
  const unsigned subnormal = __float2uint_rn(fabsf(a) * (1 << (Bias + FractionBits - 1)));
  const unsigned normal = (bits - ((127 - Bias) << 23) + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  return sign | (a != a ? 0x7f : bits < (128 - Bias) << 23 ? subnormal : min(normal, Last));
}
template <class T, int N, class RoundPair>
__device__ Vector<T, N> roundPairs(Vector<float, N> from, RoundPair round) {
  const Packed<float> a{from.words};
  Vector<T, N> to = {};
#pragma unroll
  for (int i = 0; i < N; i += 2) to.words[i / 4] |= round(a[i], a[i + 1]) << i % 4 * 8;
  return to;
}
)", Helper::Packed)

// The instruction saturates. The next code is NaN in E4M3, and infinity in E5M2.
FW_HELPER(ToE4M3, R"(
__device__ inline unsigned toE4M3Pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair + (fabsf(low) > 464.0f ? 1u : 0u) + (fabsf(high) > 464.0f ? 256u : 0u);
#else
  return roundToFloat8<3, 7, 0x7f>(low) | roundToFloat8<3, 7, 0x7f>(high) << 8;
#endif
}
__device__ inline E4M3 toE4M3(float a) { return {(unsigned char)toE4M3Pair(a, 0)}; }
template <int N>
__device__ Vector<E4M3, N> toE4M3(Vector<float, N> from) { return roundPairs<E4M3>(from, toE4M3Pair); }
)", Helper::E4M3, Helper::ToFloat8)

FW_HELPER(ToE5M2, R"(
__device__ inline unsigned toE5M2Pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
  unsigned short pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair + (fabsf(low) >= 61440.0f ? 1u : 0u) + (fabsf(high) >= 61440.0f ? 256u : 0u);
#else
  return roundToFloat8<2, 15, 0x7c>(low) | roundToFloat8<2, 15, 0x7c>(high) << 8;
#endif
}
__device__ inline E5M2 toE5M2(float a) { return {(unsigned char)toE5M2Pair(a, 0)}; }
template <int N>
__device__ Vector<E5M2, N> toE5M2(Vector<float, N> from) { return roundPairs<E5M2>(from, toE5M2Pair); }
)", Helper::E5M2, Helper::ToFloat8)

FW_HELPER(ToE8M0, R"(
// A tie rounds up, unless it is subnormal.
__device__ inline E8M0 toE8M0(float a) {
  const unsigned bits = __float_as_uint(a) & 0x7fffffff;
  return {(unsigned char)min((bits + (bits < 0x800000 ? 0x3fffff : 0x400000)) >> 23, 255u)};
}
template <int N>
__device__ Vector<E8M0, N> toE8M0(Vector<float, N> from) {
  return convert<E8M0>(from, [](float a) { return toE8M0(a); });
}
)", Helper::E8M0, Helper::Convert)

FW_HELPER(AtomicFold, R"(
// For elements of 2, 4 or 8 bytes: swaps in each result until no other thread has come between.
template <class Word, class T, class Fold>
__device__ void swapIn(T* at, T value, Fold fold) {
  for (Word seen = *(volatile Word*)at;;) {
    T element;
    memcpy(&element, &seen, sizeof(T));
    element = fold(element, value);
    Word wanted;
    memcpy(&wanted, &element, sizeof(T));
    const Word found = wanted == seen ? seen : atomicCAS((Word*)at, seen, wanted);
    if (found == seen) return;
    seen = found;
  }
}
template <int N, class T, class Fold>
__device__ void foldAtomically(T* at, Vector<T, N> v, Fold fold) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (sizeof(T) == 2) swapIn<unsigned short>(at + i, Packed<T>{v.words}[i], fold);
    if constexpr (sizeof(T) == 4) swapIn<unsigned>(at + i, Packed<T>{v.words}[i], fold);
    if constexpr (sizeof(T) == 8) swapIn<unsigned long long>(at + i, Packed<T>{v.words}[i], fold);
  }
}
)", Helper::Packed)

// As in eager's kernels, the instruction for floats flushes subnormals to zero.
FW_HELPER(AtomicAdd, R"(
#define RED(form, values, ...) asm volatile("red.global.add." form " [%0], " values ";" :: "l"(__cvta_generic_to_global(at)), __VA_ARGS__ : "memory")
template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
// With the widest instructions that the GPU has. `fold` serves the types that have none.
template <int N, class T, class Fold>
__device__ void addAtomically(T* at, Vector<T, N> v, Fold fold) {
  constexpr bool is_float = is_same<T, float>, is_half = is_same<T, Half>, is_bfloat16 = is_same<T, BFloat16>;
  constexpr bool is_hopper = __CUDA_ARCH__ >= 900;
  constexpr int bytes = N * sizeof(T);
  const unsigned* w = v.words;
  if constexpr (N > 1 && (is_hopper ? !(is_float || is_half || is_bfloat16) : !(is_half && N == 2))) {
    addAtomically(at, Packed<T>{v.words}.template get<N / 2>(0), fold);
    addAtomically(at + N / 2, Packed<T>{v.words}.template get<N / 2>(N / 2), fold);
  } else if constexpr (is_float) {
    if constexpr (bytes == 4) RED("f32", "%1", "r"(w[0]));
    if constexpr (bytes == 8) RED("v2.f32", "{%1, %2}", "r"(w[0]), "r"(w[1]));
    if constexpr (bytes == 16) RED("v4.f32", "{%1, %2, %3, %4}", "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
  } else if constexpr (is_half) {
    if constexpr (bytes == 2) RED("noftz.f16", "%1", "h"((unsigned short)w[0]));
    if constexpr (bytes == 4) RED("noftz.f16x2", "%1", "r"(w[0]));
    if constexpr (bytes == 8) RED("noftz.v2.f16x2", "{%1, %2}", "r"(w[0]), "r"(w[1]));
    if constexpr (bytes == 16) RED("noftz.v4.f16x2", "{%1, %2, %3, %4}", "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
  } else if constexpr (is_bfloat16 && is_hopper) {
    if constexpr (bytes == 2) RED("noftz.bf16", "%1", "h"((unsigned short)w[0]));
    if constexpr (bytes == 4) RED("noftz.bf16x2", "%1", "r"(w[0]));
    if constexpr (bytes == 8) RED("noftz.v2.bf16x2", "{%1, %2}", "r"(w[0]), "r"(w[1]));
    if constexpr (bytes == 16) RED("noftz.v4.bf16x2", "{%1, %2, %3, %4}", "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
  } else if constexpr (is_same<T, long long>) {
    RED("u64", "%1", "l"(Packed<T>{v.words}[0]));
  } else if constexpr (is_same<T, int> || is_same<T, double>) {
    atomicAdd(at, Packed<T>{v.words}[0]);
  } else {
    foldAtomically(at, v, fold);
  }
}
)", Helper::Half, Helper::BFloat16, Helper::AtomicFold)

FW_HELPER(LoadMatrix, R"(
// Four matrices of 8 x 8 elements. Lane 8q + r gives the address of line r of matrix q.
template <bool Transposed>
__device__ uint4 loadMatrices(unsigned at) {
  uint4 m;
  if constexpr (Transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(at));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(at));
  return m;
}
)", Helper::Shared)

FW_HELPER(LoadMatrixPair, R"(
// Two matrices of 8 x 8 elements. Lane 8q + r gives the address of line r of matrix q.
template <bool Transposed>
__device__ uint2 loadMatrixPair(unsigned at) {
  uint2 m;
  if constexpr (Transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(m.x), "=r"(m.y) : "r"(at));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(m.x), "=r"(m.y) : "r"(at));
  return m;
}
)", Helper::Shared)

FW_HELPER(Descriptor, R"(
// An operand of wgmma: its start, the bytes between panels of 64 and between groups of 8 lines, and
// its swizzle.
template <class T, unsigned Swizzle>
__device__ unsigned long long describe(Shared<T, Swizzle> buffer, unsigned i, unsigned panel_bytes) {
  const unsigned low = ((buffer.address & 0x3ffff) >> 4) + i / 8 + (panel_bytes >> 4 << 16);
  return (unsigned long long)(8 * Swizzle >> 4 | (Swizzle == 128 ? 1u : 2u) << 30) << 32 | low;
}
// Keeps the compiler from moving their uses across a fence or a wait.
template <int N>
__device__ void pin(unsigned* totals) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(*(float*)&totals[i]) :: "memory");
}
)", Helper::Shared)

FW_HELPER(ProxyFence, R"(
// Orders loads and stores of shared memory ahead of the accesses of wgmma and the copy engine.
__device__ inline void proxyFence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
)")

FW_HELPER(Mbarrier, R"(
__device__ inline bool isFirstThread() { return (threadIdx.x | threadIdx.y | threadIdx.z) == 0; }
__device__ inline void setUpMbarriers(unsigned first, int count, unsigned arrivals) {
  for (int i = 0; i < count && isFirstThread(); ++i)
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(first + 8 * i), "r"(arrivals));
  proxyFence();  // the copy engine must see this, and whatever used the stages' bytes before
}
__device__ inline void invalidateMbarriers(unsigned first, int count) {
  for (int i = 0; i < count && isFirstThread(); ++i)
    asm volatile("mbarrier.inval.shared::cta.b64 [%0];" :: "r"(first + 8 * i) : "memory");
}
__device__ inline void arriveAt(unsigned mbarrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(mbarrier) : "memory");
}
__device__ inline void awaitPhase(unsigned mbarrier, unsigned parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               :: "r"(mbarrier), "r"(parity) : "memory");
}
)", Helper::Shared, Helper::ProxyFence)

FW_HELPER(BulkCopy, R"(
struct __align__(64) TensorMap { unsigned long long words[16]; };
__device__ inline void copyBox(unsigned to, unsigned bytes, const TensorMap& map, int x, int y, int z, unsigned mbarrier) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(mbarrier), "r"(bytes) : "memory");
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
               :: "r"(to), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(mbarrier) : "memory");
}
)", Helper::Mbarrier)
