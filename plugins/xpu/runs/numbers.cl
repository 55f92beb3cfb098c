/* The type that a kernel computes in: f64 if WIDE is set, and otherwise f32. A run of them is
 * `values`. The names are those of the pointwise kernels, so that both can use fp8.cl. */
#if WIDE
#define NUMBER double
#define number_from_bits(bits) as_double(bits)
#else
#define NUMBER float
#define number_from_bits(bits) as_float((uint)(bits))
#endif
#define PACKED(name) JOIN(name, 8)
#define CONVERT(type, vector) PACKED(convert_##type)(vector)
#define AS(type, vector) PACKED(as_##type)(vector)
#define to_values PACKED(JOIN(convert_, NUMBER))
#define ROLLED _Pragma("unroll 1")

typedef PACKED(NUMBER) values;
typedef JOIN(NUMBER, 2) two_numbers;
typedef float8 floats;
typedef uint8 uints;

union spread {
    values all;
    NUMBER at[RUN];
};

union spread_bits {
    uints all;
    uint at[RUN];
};

#define PLACES (uints)(0, 1, 2, 3, 4, 5, 6, 7)

/* For floats, fp8 and bytes. */
DEVICE int size_of(uint type) {
    return type == F64 ? 8 : type == F32 ? 4 : type == F16 || type == BF16 ? 2 : 1;
}

DEVICE NUMBER sum_of(values run) {
    return (run.s0 + run.s1) + (run.s2 + run.s3) + ((run.s4 + run.s5) + (run.s6 + run.s7));
}

DEVICE NUMBER max_of(values run) {
    return fmax(fmax(fmax(run.s0, run.s1), fmax(run.s2, run.s3)),
                fmax(fmax(run.s4, run.s5), fmax(run.s6, run.s7)));
}

/* What an RMS norm multiplies a row by. */
DEVICE NUMBER norm_scale(const struct norm *norm, NUMBER squares, long width) {
    const NUMBER mean = squares / width + number_from_bits(norm->eps);
    return mean == 0 ? 0 : rsqrt(mean);
}
