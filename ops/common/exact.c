#include "exact.h"

#include <opdock/sdk/loop.h>

#include <float.h>
#include <math.h>

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold every 64-bit integer");

/* A floating type of 8 or 16 bits. */
struct format {
    unsigned sign;      /* its bit */
    int digits;         /* the hidden one included */
    int least_exponent; /* of a normal number */
    double largest;
    bool has_infinity; /* if not, only the bits that are all ones are NaN */
};

static struct format format_of(opdock_type narrow) {
    switch (narrow) {
    case OPDOCK_F16: return (struct format){0x8000, 11, -14, 65504, true};
    case OPDOCK_BF16: return (struct format){0x8000, 8, -126, 0x1.fep127, true};
    case OPDOCK_F8E5M2: return (struct format){0x80, 3, -14, 57344, true};
    default: return (struct format){0x80, 4, -6, 448, false};
    }
}

static double decode_narrow(unsigned bits, struct format format) {
    unsigned hidden = 1U << (format.digits - 1);
    unsigned fraction = bits % hidden;
    int field = (int)(bits % format.sign / hidden);
    double size = field ? ldexp(hidden + fraction, format.least_exponent + field - format.digits)
                        : ldexp(fraction, format.least_exponent + 1 - format.digits);
    if (size > format.largest)
        size = fraction ? NAN : INFINITY;
    return bits >= format.sign ? -size : size;
}

/* For a value that the format holds. */
static uint16_t encode_narrow(double value, struct format format) {
    unsigned hidden = 1U << (format.digits - 1);
    unsigned bits = format.has_infinity ? format.sign - hidden + (isnan(value) ? hidden / 2 : 0)
                                        : format.sign - 1;
    if (isfinite(value)) {
        int exponent = value == 0 ? format.least_exponent : ilogb(value);
        exponent = exponent < format.least_exponent ? format.least_exponent : exponent;
        bits = (unsigned)(exponent - format.least_exponent) * hidden +
               (unsigned)ldexp(fabs(value), format.digits - 1 - exponent);
    }
    return (uint16_t)(signbit(value) ? format.sign + bits : bits);
}

long double exact_read(const opdock_arg *arg, const opdock_arg *frame, int64_t index) {
    switch (arg->value.tag) {
    case OPDOCK_TAG_TENSOR: break;
    case OPDOCK_TAG_BOOL: return arg->value.as.i != 0;
    case OPDOCK_TAG_INT: return (long double)arg->value.as.i;
    case OPDOCK_TAG_UINT: return (long double)arg->value.as.u;
    default: return arg->value.as.f;
    }
    const void *at = opdock_element(arg, frame, index);
    switch (arg->type) {
    case OPDOCK_BOOL: return *(const uint8_t *)at != 0;
    case OPDOCK_I8: return *(const int8_t *)at;
    case OPDOCK_I16: return *(const int16_t *)at;
    case OPDOCK_I32: return *(const int32_t *)at;
    case OPDOCK_I64: return (long double)*(const int64_t *)at;
    case OPDOCK_U8: return *(const uint8_t *)at;
    case OPDOCK_U16: return *(const uint16_t *)at;
    case OPDOCK_U32: return *(const uint32_t *)at;
    case OPDOCK_U64: return (long double)*(const uint64_t *)at;
    case OPDOCK_F32: return *(const float *)at;
    case OPDOCK_F64: return *(const double *)at;
    case OPDOCK_F8E4M3:
    case OPDOCK_F8E5M2: return decode_narrow(*(const uint8_t *)at, format_of(arg->type));
    default: return decode_narrow(*(const uint16_t *)at, format_of(arg->type));
    }
}

static long double round_to_narrow(long double value, struct format format) {
    if (isnan(value) || (isinf(value) && format.has_infinity))
        return value;
    if (fabsl(value) < 2 * format.largest) {
        /* Where the conversion rounds up to a power of two, the value does with either step. */
        const int exponent = ilogb(fmax(fabs((double)value), ldexp(1, format.least_exponent)));
        const double step = ldexp(1, exponent - format.digits + 1);
        value = rintl(value / step) * step;
    }
    const bool saturates = format.sign == 0x80;
    return fabsl(value) > format.largest ? copysignl(saturates ? format.largest : INFINITY, value)
                                         : value;
}

double exact_epsilon(opdock_type type) {
    return type == OPDOCK_F64   ? DBL_EPSILON
           : type == OPDOCK_F32 ? FLT_EPSILON
                                : ldexp(1, 1 - format_of(type).digits);
}

bool exact_is_near(long double got, long double right, long double tolerance, opdock_type type) {
    if (!isfinite(right))
        return isnan(right) ? isnan(got) : got == right;
    tolerance += type == OPDOCK_F64 ? DBL_TRUE_MIN : FLT_TRUE_MIN;
    return got >= exact_round(right - tolerance, type) &&
           got <= exact_round(right + tolerance, type);
}

long double exact_round(long double value, opdock_type type) {
    switch (type) {
    case OPDOCK_F8E4M3:
    case OPDOCK_F8E5M2:
    case OPDOCK_F16:
    case OPDOCK_BF16: return round_to_narrow(value, format_of(type));
    case OPDOCK_F32: return (float)value;
    default: return (double)value;
    }
}

void exact_write(const opdock_arg *tensor, int64_t index, long double value) {
    void *at = opdock_element(tensor, tensor, index);
    value = exact_round(value, tensor->type);
    if (tensor->type == OPDOCK_F64)
        *(double *)at = (double)value;
    else if (tensor->type == OPDOCK_F32)
        *(float *)at = (float)value;
    else if (opdock_type_size(tensor->type) == 1)
        *(uint8_t *)at = (uint8_t)encode_narrow((double)value, format_of(tensor->type));
    else
        *(uint16_t *)at = encode_narrow((double)value, format_of(tensor->type));
}

fenv_t exact_enter(void) {
    fenv_t hosts;
    fegetenv(&hosts);
    fesetenv(FE_DFL_ENV);
    return hosts;
}

opdock_status exact_run(const opdock_job *job,
                        void (*element)(const opdock_job *job, int64_t index), int64_t count) {
    const fenv_t hosts = exact_enter();
    for (int64_t index = 0; index < count; index++)
        element(job, index);
    fesetenv(&hosts);
    return OPDOCK_OK;
}
