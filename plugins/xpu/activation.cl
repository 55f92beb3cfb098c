/* The activation functions. A pointwise kernel applies them to a pack, and linear to one number. */
#ifdef PACK
typedef values activations;
#else
typedef NUMBER activations;
#endif

/* As opdock_activation. */
enum { NO_ACTIVATION, RELU, SILU, GELU, GELU_TANH, SIGMOID, TANH };

/* x * share, which tends to -0 as x goes to -inf. */
DEVICE activations share_of(activations x, activations share) {
    return share == 0 ? (activations)(-0.0f) : x * share;
}

/* (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel where u is negative. */
DEVICE activations activated(activations x, uint activation) {
    const NUMBER root_of_half = 0.70710678118654752440;
    const NUMBER linear = 1.5957691216057307118;  /* 2 sqrt(2 / pi) */
    const NUMBER cubic = 0.071354816272600248776; /* 0.044715 times that */
    if (activation == NO_ACTIVATION)
        return x;
    if (activation == RELU)
        return x < 0 ? (activations)0 : x;
    if (activation == TANH)
        return tanh(x);
    if (activation == GELU)
        return share_of(x, erfc(x * -root_of_half) * 0.5f);
    const activations logit = activation == GELU_TANH ? x * (linear + cubic * x * x) : x;
    const activations sigmoid = 1 / (1 + exp(-logit));
    return activation == SIGMOID ? sigmoid : share_of(x, sigmoid);
}
