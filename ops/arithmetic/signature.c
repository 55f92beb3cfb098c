/* The signatures of add, mul and activate. */
#include "common/signature.h"

CHOICES(activation, "ACTIVATION_", "none", "relu", "silu", "gelu", "gelu_tanh", "sigmoid", "tanh");

#define BINARY(op, text)                                                                           \
    OP_WITH(op, .shared_as = "binary", text,                                                       \
            {                                                                                      \
                INPUT_OR_NUMBER(a, "floats, or a number"),                                         \
                INPUT_OR_NUMBER(b, "floats, or a number"),                                         \
                OUTPUT_IN_PLACE(out, "of their broadcast shape; may be a or b", 1 << 0 | 1 << 1),  \
            })

BINARY(add, "a + b, element by element");
BINARY(mul, "a * b, element by element");
OP(activate, "an activation function of x, times another tensor",
   {
       INPUT(x, "floats"),
       PARAM(OPDOCK_OPTION, activation, "none, relu, silu, gelu, gelu_tanh, sigmoid or tanh",
             TAKES(ENUM), .choices = activations),
       PARAM(OPDOCK_INPUT, times, "of x's dtype; it broadcasts to x", TAKES(TENSOR) | TAKES(ABSENT),
             .traits = OPDOCK_KEYWORD),
       OUTPUT_IN_PLACE(out, "like x; may be x or times", 1 << 0 | 1 << 2),
   });
