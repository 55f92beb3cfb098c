/* The references' arithmetic: slow, obvious, and shared with no kernel. A long double holds every
 * value of every dtype. */
#ifndef OPDOCK_EXACT_H
#define OPDOCK_EXACT_H

#include <opdock/plugin.h>

#include <fenv.h>

/* A number's value, or the tensor's element that lands on the `index`th of `frame`. */
long double exact_read(const opdock_arg *arg, const opdock_arg *frame, int64_t index);
/* The nearest value of a floating type, ties to even. fp8 saturates. */
long double exact_round(long double value, opdock_type type);
/* The distance from 1 to the next value of a floating type. */
double exact_epsilon(opdock_type type);
/* The type that arithmetic on such elements is done in. */
static inline opdock_type exact_working_type(opdock_type type) {
    return type == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32;
}
/* Whether `got` is the rounding to `type` of something within `tolerance` of `right`. */
bool exact_is_near(long double got, long double right, long double tolerance, opdock_type type);
/* Rounds to the tensor's floating type, and stores. */
void exact_write(const opdock_arg *tensor, int64_t index, long double value);
/* Sets the default floating-point environment, and returns the host's for fesetenv. */
fenv_t exact_enter(void);
/* Runs a reference for each element, in that environment. */
opdock_status exact_run(const opdock_job *job,
                        void (*element)(const opdock_job *job, int64_t index), int64_t count);

#endif
