/* Describes a device's subgroups (warps) and shared-memory banks to the layout planners. */
#ifndef OPDOCK_SDK_BANKS_H
#define OPDOCK_SDK_BANKS_H

#include <opdock/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_MAX_SUBGROUP 128
#define OPDOCK_MAX_BANKS 128

/* Each number is a power of two. Take them from the device. */
typedef struct opdock_simt {
    int32_t subgroup_size; /* lanes */
    int32_t vector_bytes;  /* the widest access of one lane */
    int32_t banks, bank_bytes;
    bool shuffles; /* lanes can exchange registers */
} opdock_simt;

/* Returns NULL, or the reason why no plan can be made for elements of this size on this device. */
const char *opdock_simt_refusal(const opdock_simt *device, int32_t element_bytes);

/* Returns the bank conflict degree of one access, in which each of `lanes` lanes takes `width`
 * bytes at its offset. Lanes are served in phases of as many as would fill every bank once. The
 * degree is the most distinct words that a phase needs from one bank, so 1 means no conflict. */
int32_t opdock_conflict_degree(const opdock_simt *device, const int32_t *offsets, int32_t lanes,
                               int32_t width);

static inline int32_t opdock_bank_of(const opdock_simt *simt, int32_t offset) {
    return offset / simt->bank_bytes % simt->banks;
}

#ifdef __cplusplus
}
#endif
#endif
