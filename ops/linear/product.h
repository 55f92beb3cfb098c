/* What the ops that multiply by weights share: checks of weights, classes, and counts of work. */
#ifndef OPDOCK_OPS_LINEAR_PRODUCT_H
#define OPDOCK_OPS_LINEAR_PRODUCT_H

#include "common/indices.h"

#include <opdock/sdk/linear.h>
#include <opdock/sdk/text.h>

/* These take a tensor or a packed weight. */
int32_t weight_rank(const opdock_arg *weight);
opdock_spelling spell_weight(const opdock_arg *weight);
/* Requires floats, fp8, or the result of pack. */
opdock_status check_weight(const opdock_job *job, const opdock_arg *weight, const char *name);

/* A product's class is a range of tokens and a kind of weight. Tensors' classes come first. */
enum { TOKEN_RANGES = 8, PRODUCT_CLASSES = 48 };
uint32_t product_class(int64_t tokens, const opdock_arg *weight, opdock_precision precision);

struct typical_product {
    uint32_t kind;
    int tokens;
    const char *dtype;
    const char *precision; /* the option after a space, or nothing */
};
struct typical_product typical_product(uint32_t class_index, const char *dtype);

struct weight_text {
    char text[160];
};
/* With 0 `matrices`, it is no stack. */
struct weight_text typical_weight(const struct typical_product *product, int matrices, int rows,
                                  int depth);

/* A benchmark's ids name as many experts as they can. A check's also repeat, crowd on one expert,
 * and fall out of range. */
void fill_expert_ids(struct indices ids, int64_t experts);
/* Both give 0 for NULL. Of a stack, as many matrices count as it has `uses`. */
uint64_t bytes_of(const opdock_arg *tensor);
uint64_t weight_traffic(const opdock_arg *weight, int64_t uses);
opdock_type multiplied_type(opdock_type x, const opdock_arg *weight, opdock_precision precision);

#endif
