/* Visits the rows of an attention call, and computes each straight from the contract. It shares no
 * code with the SDK's plan, so that it checks that too. */
#ifndef OPDOCK_ATTENTION_WALK_H
#define OPDOCK_ATTENTION_WALK_H

#include <opdock/plugin.h>

/* A row of the output. */
struct attention_row {
    int64_t index; /* among all rows, in row-major order */
    const double *out;
    double lse;
    /* If the walk is plain, the same with each step rounded, as a library of simple ops would. */
    const double *plain_out;
    double plain_lse;
    double largest_stored_v; /* of the finite ones that the walk has read so far */
};

typedef void attention_visitor(void *user, const struct attention_row *row);

/* The dtype that the factors of the call's products may be rounded to. */
opdock_type attention_working_type(const opdock_job *job);
/* Whether no offset is below the one before it, once both are clamped. */
bool attention_offsets_rise(const opdock_job *job);
opdock_status attention_walk(const opdock_job *job, bool plain, attention_visitor *visit,
                             void *user);

#endif
