/* The activations, as the references compute them. */
#ifndef OPDOCK_OPS_ACTIVATION_H
#define OPDOCK_OPS_ACTIVATION_H

#include <opdock/positions.h>
#include <opdock/types.h>

long double exact_activation(long double x, opdock_activation activation);
/* How far from `result`, the activation of `x`, arithmetic for elements of `type` may land. */
long double activation_tolerance(long double x, long double result, opdock_activation activation,
                                 opdock_type type);

#endif
