/* Exact products, each with how far from it a result may lie. linear and moe are built of these.
 *
 * Rounding errors of many terms mostly cancel, so a sum's tolerance goes by the root of the sum of
 * its terms' squares. The rows' 4-norms bound that. It suits the random inputs of a check, where a
 * bound for the worst case would hide a lost term. */
#ifndef OPDOCK_OPS_LINEAR_BOUNDS_H
#define OPDOCK_OPS_LINEAR_BOUNDS_H

#include "weights/plain.h"

struct bounded {
    long double value, tolerance;
};

struct arithmetic {
    opdock_type type; /* of x */
    opdock_precision precision;
    double rounding; /* half the epsilon of that type */
    double working;  /* half that of the sums */
};

struct arithmetic arithmetic_of(opdock_type type, opdock_precision precision);

/* A row of x or of a weight. */
struct row {
    double *values;
    int64_t length;
    double largest, norm2, norm4; /* of the values' sizes */
    double error;                 /* relative, that each may have when it is multiplied */
};

/* Returns `count` rows in one block for `free`, or NULL. */
struct row *rows_create(int64_t count, int64_t length);
/* Sets the rest of a row whose values are written. */
void row_measure(const struct arithmetic *arithmetic, struct row *row, double error);
/* Reads a weight's row. Those of a stack count on through its matrices. */
void row_of_weight(const struct arithmetic *arithmetic, const struct plain_weight *weight,
                   int64_t index, struct row *row);

struct bounded bounded_product(const struct arithmetic *arithmetic, const struct row *x,
                               const struct row *weight);
/* A step's result may be rounded to the dtype of x before the next step. The three after this allow
 * for that. */
struct bounded bounded_round(const struct arithmetic *arithmetic, struct bounded number);
struct bounded bounded_add(const struct arithmetic *arithmetic, struct bounded number,
                           long double term);
struct bounded bounded_activate(const struct arithmetic *arithmetic, struct bounded number,
                                opdock_activation activation);
struct bounded bounded_gate(const struct arithmetic *arithmetic, struct bounded gate,
                            struct bounded times);

/* Writes the `index`th element of `out` if `got` is NULL, and otherwise verifies that of `got`.
 * Where the right result is not finite, any that is not will do. */
opdock_status bounded_settle(const opdock_job *job, const opdock_arg *out, const opdock_arg *got,
                             int64_t index, struct bounded right);

#endif
