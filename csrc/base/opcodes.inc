// The one table of pointwise operations. Each body is both C++ for the simulator and CUDA for the
// GPU, so the two cannot drift apart.
//
//   FW_OPCODE(Enumerator, name, arity, Typing, Continuity)
//   FW_REAL(Enumerator, body)         for T = float or double
//   FW_INTEGER(Enumerator, body)      for T = bool or an integer type
//   FW_WRAPPING(Enumerator, body)     the same, for a body that uses U
//   FW_ANY(Enumerator, body)          for reals and integers
//   FW_MATH(Enumerator, name)         a whole opcode: the function of that name in C++ and in CUDA
//   FW_APPROXIMATE(Enumerator, body)  CUDA only, T = float: for results that end in 16 bits
//
// Operands are a, b and c, all of type T. U is unsigned long long, in which integers wrap around
// with no undefined behaviour. Eager PyTorch defines the right value.

#ifndef FW_OPCODE
#define FW_OPCODE(...)
#endif
#ifndef FW_REAL
#define FW_REAL(...)
#endif
#ifndef FW_INTEGER
#define FW_INTEGER(...)
#endif
#ifndef FW_APPROXIMATE
#define FW_APPROXIMATE(...)
#endif
#ifndef FW_MATH
#define FW_MATH(Op, name) FW_OPCODE(Op, name, 1, Real, Smooth) FW_REAL(Op, return name(a);)
#endif
#define FW_ANY(...) FW_REAL(__VA_ARGS__) FW_INTEGER(__VA_ARGS__)
#define FW_WRAPPING(Op, ...) FW_INTEGER(Op, using U = unsigned long long; __VA_ARGS__)
#define FW_ROUNDING(Op, name, function) \
  FW_OPCODE(Op, name, 1, Numeric, Steps) FW_REAL(Op, return function(a);) FW_INTEGER(Op, return a;)
#define FW_COMPARISON(Op, name, symbol) \
  FW_OPCODE(Op, name, 2, Predicate, Steps) FW_ANY(Op, return a symbol b;)

FW_OPCODE(Neg, neg, 1, Numeric, Smooth)
FW_REAL(Neg, return -a;)
FW_WRAPPING(Neg, return T(U(0) - U(a));)
FW_OPCODE(Abs, abs, 1, Numeric, Smooth)
FW_REAL(Abs, return fabs(a);)
FW_WRAPPING(Abs, return a > T(0) ? a : T(U(0) - U(a));)
FW_OPCODE(Sign, sign, 1, Same, Steps)
FW_ANY(Sign, return a > T(0) ? T(1) : a == T(0) || a != a ? T(0) : T(-1);)
FW_ROUNDING(Floor, floor, floor)
FW_ROUNDING(Ceil, ceil, ceil)
FW_ROUNDING(Trunc, trunc, trunc)
FW_ROUNDING(Round, round, rint)

FW_MATH(Exp, exp)
FW_APPROXIMATE(Exp, float r; asm("ex2.approx.f32 %0, %1;" : "=f"(r) : "f"(a * 1.44269504f)); return r;)
// For terms of a sum that holds a 1: a subnormal result may become zero.
FW_OPCODE(ExpFlushed, expFlushed, 1, Real, Smooth)
FW_REAL(ExpFlushed, return exp(a);)
FW_APPROXIMATE(ExpFlushed,
               float r; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(a * 1.44269504f)); return r;)
FW_MATH(Exp2, exp2)
FW_OPCODE(Exp2Flushed, exp2Flushed, 1, Real, Smooth)
FW_REAL(Exp2Flushed, return exp2(a);)
FW_APPROXIMATE(Exp2Flushed, float r; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(a)); return r;)
FW_MATH(Expm1, expm1)
FW_MATH(Log, log)
FW_MATH(Log2, log2)
FW_MATH(Log10, log10)
FW_MATH(Log1p, log1p)
FW_MATH(Sqrt, sqrt)
FW_MATH(Sin, sin)
FW_MATH(Cos, cos)
FW_MATH(Tan, tan)
FW_MATH(Asin, asin)
FW_MATH(Acos, acos)
FW_MATH(Atan, atan)
FW_MATH(Sinh, sinh)
FW_MATH(Cosh, cosh)
FW_MATH(Tanh, tanh)
FW_MATH(Asinh, asinh)
FW_MATH(Acosh, acosh)
FW_MATH(Atanh, atanh)
FW_MATH(Erf, erf)
FW_MATH(Erfc, erfc)
// The approximation is a polynomial for the tail's logarithm, which keeps falling, and is off by
// about 1e-6. It takes half of erf's instructions, which bound a kernel of GELU on halves.
FW_OPCODE(NormalCdf, normalCdf, 1, Real, Smooth)
FW_REAL(NormalCdf, return fma(erf(a * T(0.7071067811865476)), T(0.5), T(0.5));)
FW_APPROXIMATE(NormalCdf, const float t = fabsf(a); float r = fmaf(t, -1e-6f, 4.78931179e-5f);
               r = fmaf(fmaf(fmaf(r, t, -8.44864349e-4f), t, 8.24888982e-3f), t, -5.3565491e-2f);
               r = fmaf(fmaf(fmaf(r, t, -0.4587484f), t, -1.15117216f), t, -1.0f);
               asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(r));
               return 0.5f + copysignf(0.5f - r, a);)
FW_MATH(Lgamma, lgamma)
FW_OPCODE(Rsqrt, rsqrt, 1, Real, Smooth)
FW_REAL(Rsqrt, return T(1) / sqrt(a);)
FW_APPROXIMATE(Rsqrt, return rsqrtf(a);)
FW_OPCODE(Reciprocal, reciprocal, 1, Real, Smooth)
FW_REAL(Reciprocal, return T(1) / a;)
FW_APPROXIMATE(Reciprocal, float r; asm("rcp.approx.f32 %0, %1;" : "=f"(r) : "f"(a)); return r;)
FW_OPCODE(Sigmoid, sigmoid, 1, Real, Smooth)
FW_REAL(Sigmoid, return T(1) / (T(1) + exp(-a));)
FW_APPROXIMATE(Sigmoid, float r; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(a * -1.44269504f));
               asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(1.0f + r)); return r;)

FW_OPCODE(IsNan, isnan, 1, Predicate, Steps)
FW_ANY(IsNan, return a != a;)
FW_OPCODE(IsInf, isinf, 1, Predicate, Steps)
FW_REAL(IsInf, return isinf(a);)
FW_INTEGER(IsInf, return false;)
FW_OPCODE(Signbit, signbit, 1, Predicate, Steps)
FW_REAL(Signbit, return signbit(a);)
FW_INTEGER(Signbit, return !(a > T(0) || a == T(0));)

FW_OPCODE(Add, add, 2, Same, Smooth)
FW_REAL(Add, return a + b;)
FW_WRAPPING(Add, return T(U(a) + U(b));)
FW_OPCODE(Sub, sub, 2, Numeric, Smooth)
FW_REAL(Sub, return a - b;)
FW_WRAPPING(Sub, return T(U(a) - U(b));)
FW_OPCODE(Mul, mul, 2, Same, Smooth)
FW_REAL(Mul, return a * b;)
FW_WRAPPING(Mul, const U product = U(a) * U(b); return T(product);)
FW_OPCODE(Div, div, 2, Real, Smooth)
FW_REAL(Div, return a / b;)
// Rounded correctly unless the quotient is below 2^-79. It has no branch, and most of it depends on
// the divisor alone, which it first brings near 1.
FW_APPROXIMATE(Div, const float s = __uint_as_float(0x7e800000u - min(__float_as_uint(b) & 0x7f800000u, 0x7e000000u));
               a *= s; b *= s; float r; asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(b));
               const float finer = fmaf(r, fmaf(-b, r, 1.0f), r); r = finer == finer ? finer : r;
               const float q = a * r, rounded = fmaf(fmaf(-b, q, a), r, q); return fabsf(rounded) > 0.0f ? rounded : q;)

// An integer divided by zero gives 0, where PyTorch's result depends on the device. Dividing the
// lowest integer by -1 would trap on the host, so -1 is taken apart.
FW_OPCODE(TruncDivide, truncDivide, 2, Numeric, Steps)
FW_REAL(TruncDivide, return trunc(a / b);)
FW_WRAPPING(TruncDivide, if (b == T(0)) return T(0); if (U(b) == ~U(0)) return T(U(0) - U(a));
            return T(a / b);)
// floor(a / b) is one too high where the quotient rounds up to an integer.
FW_OPCODE(FloorDivide, floorDivide, 2, Numeric, Steps)
FW_REAL(FloorDivide, if (b == T(0)) return a / b; const T rest = fmod(a, b); T whole = (a - rest) / b;
        if (rest != T(0) && (rest < T(0)) != (b < T(0))) whole -= T(1);
        if (whole == T(0)) return copysign(T(0), a / b);
        const T low = floor(whole); return whole - low > T(0.5) ? low + T(1) : low;)
FW_WRAPPING(FloorDivide, if (b == T(0)) return T(0); if (U(b) == ~U(0)) return T(U(0) - U(a));
            const T rest = T(a % b); return T(a / b - (rest != T(0) && (rest > T(0)) != (b > T(0))));)
FW_OPCODE(Fmod, fmod, 2, Numeric, Steps)
FW_REAL(Fmod, return fmod(a, b);)
FW_WRAPPING(Fmod, return b == T(0) || U(b) == ~U(0) ? T(0) : T(a % b);)
FW_OPCODE(Remainder, remainder, 2, Numeric, Steps)
FW_REAL(Remainder, const T rest = fmod(a, b);
        return rest != T(0) && (rest < T(0)) != (b < T(0)) ? rest + b : rest;)
FW_WRAPPING(Remainder, if (b == T(0) || U(b) == ~U(0)) return T(0); const T rest = T(a % b);
            return rest != T(0) && (rest > T(0)) != (b > T(0)) ? T(rest + b) : rest;)
FW_OPCODE(Pow, pow, 2, Numeric, Steps)
FW_REAL(Pow, return pow(a, b);)
// NOLINTBEGIN(bugprone-signed-char-misuse): int8 is a number, and its sign must extend
FW_WRAPPING(Pow, if (U(b) >> 63) return U(a) == 1 || U(a) == ~U(0) ? (U(b) & 1 ? a : T(1)) : T(0);
            U result = 1; for (U base = U(a), n = U(b); n; n >>= 1, base *= base) if (n & 1) result *= base;
            return T(result);)
// NOLINTEND(bugprone-signed-char-misuse)
FW_OPCODE(Atan2, atan2, 2, Real, Steps)
FW_REAL(Atan2, return atan2(a, b);)
FW_OPCODE(Hypot, hypot, 2, Real, Smooth)
FW_REAL(Hypot, return hypot(a, b);)
FW_OPCODE(Copysign, copysign, 2, Real, Steps)
FW_REAL(Copysign, return copysign(a, b);)
FW_OPCODE(Maximum, maximum, 2, Same, Smooth)
FW_ANY(Maximum, return a > b || a != a ? a : b;)
FW_APPROXIMATE(Maximum, float r; asm("max.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r;)
FW_OPCODE(Minimum, minimum, 2, Same, Smooth)
FW_ANY(Minimum, return a < b || a != a ? a : b;)
FW_APPROXIMATE(Minimum, float r; asm("min.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r;)

FW_COMPARISON(Eq, eq, ==)
FW_COMPARISON(Ne, ne, !=)
FW_COMPARISON(Lt, lt, <)
FW_COMPARISON(Le, le, <=)
FW_COMPARISON(Gt, gt, >)
FW_COMPARISON(Ge, ge, >=)

FW_OPCODE(BitwiseNot, bitwiseNot, 1, Bits, Steps)
FW_WRAPPING(BitwiseNot, return T(U(a) ^ U(T(-1)));)
FW_OPCODE(BitwiseAnd, bitwiseAnd, 2, Bits, Steps)
FW_INTEGER(BitwiseAnd, return T(a & b);)
FW_OPCODE(BitwiseOr, bitwiseOr, 2, Bits, Steps)
FW_INTEGER(BitwiseOr, return T(a | b);)
FW_OPCODE(BitwiseXor, bitwiseXor, 2, Bits, Steps)
FW_INTEGER(BitwiseXor, return T(a ^ b);)
FW_OPCODE(LeftShift, leftShift, 2, Bits, Steps)
FW_WRAPPING(LeftShift, const U shifted = U(b) < 8 * sizeof(T) ? U(a) << U(b) : 0; return T(shifted);)
FW_OPCODE(RightShift, rightShift, 2, Bits, Steps)
FW_WRAPPING(RightShift, return T((long long)a >> (U(b) < 63 ? U(b) : 63));)

// The condition `a` is a bool, whatever T is.
FW_OPCODE(Where, where, 3, Select, Smooth)
FW_ANY(Where, return a ? b : c;)
// The only multiply-add that rounds once: products are never contracted unasked, so that
// x*s - max(x*s) is exactly zero at the maximum.
FW_OPCODE(Fma, fma, 3, Real, Smooth)
FW_REAL(Fma, return fma(a, b, c);)
// Word c % 4 of Philox4x32-10 with key a and the 128-bit counter (low: b, high: c / 4).
FW_OPCODE(Philox, philox, 3, Bits, Steps)
FW_WRAPPING(Philox, unsigned k0 = unsigned(U(a)), k1 = unsigned(U(a) >> 32), x0 = unsigned(U(b)),
            x1 = unsigned(U(b) >> 32), x2 = unsigned(U(c) >> 2), x3 = unsigned(U(c) >> 34);
            for (int i = 0; i < 10; ++i, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
              const U p = U(0xD2511F53u) * x0, q = U(0xCD9E8D57u) * x2;
              x0 = unsigned(q >> 32) ^ x1 ^ k0; x1 = unsigned(q);
              x2 = unsigned(p >> 32) ^ x3 ^ k1; x3 = unsigned(p); }
            const unsigned word = U(c) & 2 ? (U(c) & 1 ? x3 : x2) : (U(c) & 1 ? x1 : x0); return T(word);)

// The bits of a float as an int32, or of a double as an int64, and back. R is the result's type.
FW_OPCODE(ToBits, toBits, 1, Bitcast, Steps)
FW_REAL(ToBits, R bits; memcpy(&bits, &a, sizeof(T)); return bits;)
FW_OPCODE(FromBits, fromBits, 1, Bitcast, Steps)
FW_INTEGER(FromBits, R real = 0; memcpy(&real, &a, sizeof(T)); return real;)

FW_MATH(Erfinv, erfinv)
FW_OPCODE(I0, i0, 1, Real, Smooth)
FW_REAL(I0, return cyl_bessel_i0(a);)
// Reflects a negative argument, steps up to 10 by f(x) = f(x + 1) - 1 / x, and ends with the
// asymptotic series.
FW_OPCODE(Digamma, digamma, 1, Real, Steps)
FW_REAL(Digamma, if (a == T(0)) return T(-1) / a;
        if (a < T(0) && a == trunc(a)) return (a - a) / (a - a);
        const T pi = T(3.14159265358979323846);
        T sum = a < T(0) ? -pi / tan(pi * (a - rint(a))) : T(0); T x = a < T(0) ? T(1) - a : a;
        while (x < T(10)) { sum -= T(1) / x; x += T(1); }
        const T z = T(1) / (x * x);
        const T high = T(1.0 / 132) - z * (T(691.0 / 32760) - z * T(1.0 / 12));
        const T low = T(1.0 / 120) - z * (T(1.0 / 252) - z * (T(1.0 / 240) - z * high));
        return sum + log(x) - T(0.5) / x - z * (T(1.0 / 12) - z * low);)
// Hurwitz's sum of (b + k)^-a over all k from 0: its first terms, and Euler-Maclaurin for the rest.
FW_OPCODE(Zeta, zeta, 2, Real, Steps)
FW_REAL(Zeta, const T zero = T(0), nan = zero / zero; if (a == T(1)) return a / zero;
        if (!(a > T(1)) || b != b) return nan;
        if (b <= zero && b == trunc(b)) return a / zero;
        if (b < zero && a != trunc(a)) return nan;
        T sum = zero, x = b; for (int k = 0; k < 10 || x < T(10); ++k) { sum += pow(x, -a); x += T(1); }
        const T power = pow(x, -a); if (isinf(a)) return sum;
        const T weights[] = {T(1.0 / 12), T(-1.0 / 720), T(1.0 / 30240), T(-1.0 / 1209600), T(1.0 / 47900160),
                             T(-691.0 / 1307674368000), T(1.0 / 74724249600), T(-3617.0 / 10670622842880000.0)};
        T tail = T(0.5) * power, term = power * a / x, rising = a;
        for (const T weight : weights) { tail += weight * term; term *= (rising + T(1)) / x * (rising + T(2)) / x; rising += T(2); }
        return sum + pow(x, T(1) - a) / (a - T(1)) + tail;)
FW_OPCODE(Nextafter, nextafter, 2, Real, Steps)
FW_REAL(Nextafter, return nextafter(a, b);)
FW_OPCODE(Logb, logb, 1, Real, Steps)
FW_REAL(Logb, return logb(a);)
// a * 2^b, for a whole number b, with one rounding.
FW_OPCODE(Scalbn, scalbn, 2, Real, Steps)
FW_REAL(Scalbn, return b != b ? b : scalbn(a, int(fmax(fmin(b, T(9999)), T(-9999))));)
FW_OPCODE(Gcd, gcd, 2, Bits, Steps)
FW_WRAPPING(Gcd, U x = a > T(0) ? U(a) : U(0) - U(a), y = b > T(0) ? U(b) : U(0) - U(b);
            while (y) { const U rest = x % y; x = y; y = rest; } return T(x);)

#undef FW_OPCODE
#undef FW_REAL
#undef FW_INTEGER
#undef FW_APPROXIMATE
#undef FW_ANY
#undef FW_WRAPPING
#undef FW_MATH
#undef FW_ROUNDING
#undef FW_COMPARISON
