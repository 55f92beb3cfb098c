/* The activation functions in f64, by the C library. */
#ifndef OPDOCK_CPU_ACTIVATION_F64_H
#define OPDOCK_CPU_ACTIVATION_F64_H

#include <opdock/positions.h>

#include <math.h>

static inline double logistic_f64(double x) {
    return 1 / (1 + exp(-x));
}

static inline double activated_f64(double x, opdock_activation activation) {
    const double finite = x < -1000 ? -1000 : x; /* so that -inf gives -0, and not NaN */
    switch (activation) {
    case OPDOCK_ACTIVATION_NONE: return x;
    case OPDOCK_ACTIVATION_RELU: return x < 0 ? 0 : x;
    case OPDOCK_ACTIVATION_SILU: return finite * logistic_f64(x);
    case OPDOCK_ACTIVATION_GELU: return finite * (erfc(-x * M_SQRT1_2) / 2);
    case OPDOCK_ACTIVATION_GELU_TANH:
        return finite * logistic_f64(M_2_SQRTPI * M_SQRT2 * (x + 0.044715 * x * x * x));
    case OPDOCK_ACTIVATION_SIGMOID: return logistic_f64(x);
    default: return tanh(x);
    }
}

#endif
