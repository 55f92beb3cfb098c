/* The processor's products of bf16 flush subnormals to zero, which the contract does not allow. */
#ifndef OPDOCK_ONEDNN_SUBNORMALS_H
#define OPDOCK_ONEDNN_SUBNORMALS_H

#include "matmul.h"

/* Computes a finished product of bf16 again, if flushing can have changed it. */
void mend_flushed(const struct matmul_shape *shape, char *const addresses[OPERANDS]);

#endif
