/* The signature of attention. */
#include "common/signature.h"

CHOICES(corner, "", "top_left", "bottom_right");
extern const char *const precisions[];

/* A parameter that came with revision 2. */
#define LATER(role, name, text, ...)                                                               \
    PARAM(OPDOCK_##role, name, text, TAKES(ABSENT) | __VA_ARGS__, .since = 2)
#define ONE                                                                                        \
    { .tag = OPDOCK_TAG_FLOAT, .as.f = 1 }

OP_WITH(
    attention, .first_options = "mask kv_len", "softmax(scale * q k' + mask) v, for each head",
    {
        INPUT(q, "floats, [B,H,Lq,D]"),
        INPUT(k, "floats or fp8, [B,Hkv,Lk,D], where Hkv divides H"),
        INPUT(v, "floats or fp8, [B,Hkv,Lk,Dv]"),
        OPTIONAL_INPUT(mask,
                       "broadcasts to [B,H,Lq,Lk]; bool, where true attends, or floats to add"),
        PARAM(OPDOCK_OPTION, causal, "true or top_left, or bottom_right for decoding",
              TAKES(BOOL) | TAKES(ENUM) | TAKES(ABSENT), .preset = {.tag = OPDOCK_TAG_BOOL},
              .choices = corners),
        PARAM(OPDOCK_OPTION, scale, "multiplies the scores; by default 1/sqrt(D)",
              TAKES(FLOAT) | TAKES(INT) | TAKES(ABSENT)),
        PARAM(OPDOCK_INPUT, kv_len, "i32 or i64, [B]; how many keys of each batch entry are valid",
              TAKES(TENSOR) | TAKES(ABSENT), .traits = OPDOCK_FITTED),
        PARAM(OPDOCK_OUTPUT, out, "[B,H,Lq,Dv]", TAKES(TENSOR), .traits = OPDOCK_KEYWORD),
        LATER(OPTION, window, "with causal, the most keys that a query sees, its own among them",
              TAKES(INT)),
        LATER(OPTION, softcap, "turns a scaled score s into softcap * tanh(s / softcap)",
              TAKES(FLOAT)),
        LATER(INPUT, sinks, "floats, [H]; one more logit in each head's softmax, with no value",
              TAKES(TENSOR)),
        LATER(INPUT, page_table, "i32 or i64, [B, most pages]; k and v are then [pages,Hkv,page,D]",
              TAKES(TENSOR), .traits = OPDOCK_FITTED),
        LATER(INPUT, q_offsets,
              "i32 or i64, [B+1]; where each entry starts in q, which is then [1,H,Lq,D]",
              TAKES(TENSOR), .traits = OPDOCK_FITTED),
        LATER(OPTION, k_scale, "multiplies k", TAKES(FLOAT), .preset = ONE),
        LATER(OPTION, v_scale, "multiplies v", TAKES(FLOAT), .preset = ONE),
        LATER(OPTION, precision, "full, or half to let the factors be rounded to 16 bits",
              TAKES(ENUM), .preset = {.tag = OPDOCK_TAG_ENUM}, .choices = precisions),
        LATER(OPTION, return_lse, "also gives lse", TAKES(BOOL),
              .preset = {.tag = OPDOCK_TAG_BOOL}),
        LATER(OUTPUT, lse, "f32, [B,H,Lq]; the log of each row's sum", TAKES(TENSOR),
              .traits = OPDOCK_CONDITIONAL),
    });
