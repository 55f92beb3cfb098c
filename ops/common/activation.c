#include "activation.h"

#include "exact.h"

#include <math.h>

static long double sigmoid(long double x) {
    return 1 / (1 + expl(-x));
}

/* x * share, which tends to -0 as x goes to -inf. */
static long double gated(long double x, long double share) {
    return share == 0 ? -0.0L : x * share;
}

long double exact_activation(long double x, opdock_activation activation) {
    switch (activation) {
    case OPDOCK_ACTIVATION_NONE: return x;
    case OPDOCK_ACTIVATION_RELU: return x < 0 ? 0 : x;
    case OPDOCK_ACTIVATION_SILU: return gated(x, sigmoid(x));
    case OPDOCK_ACTIVATION_GELU: return gated(x, erfcl(-x * M_SQRT1_2l) / 2);
    case OPDOCK_ACTIVATION_GELU_TANH:
        return gated(x, sigmoid(2 * M_2_SQRTPIl * M_SQRT1_2l * (x + 0.044715L * x * x * x)));
    case OPDOCK_ACTIVATION_SIGMOID: return sigmoid(x);
    default: return tanhl(x);
    }
}

long double activation_tolerance(long double x, long double result, opdock_activation activation,
                                 opdock_type type) {
    if (activation == OPDOCK_ACTIVATION_NONE || activation == OPDOCK_ACTIVATION_RELU)
        return 0;
    return exact_epsilon(exact_working_type(type)) * (4 * fabsl(result) + 2 * fminl(fabsl(x), 1));
}
