/* The plugin's declarations of NCCL agree with the machine's nccl.h, as far as that goes. */
#include "support/support.h"

#include "collective/nccl_api.h"

#include <nccl.h>

START_TEST(the_constants_are_nccls) {
    static const int pairs[][2] = {
        {NCCL_OK, ncclSuccess},
        {NCCL_SUM, ncclSum},
        {NCCL_U8, ncclUint8},
        {NCCL_U32, ncclUint32},
        {NCCL_U64, ncclUint64},
        {NCCL_F16, ncclFloat16},
        {NCCL_F32, ncclFloat32},
        {NCCL_F64, ncclFloat64},
        {sizeof(struct nccl_id), sizeof(ncclUniqueId)},
        {sizeof(int), sizeof(ncclResult_t)},
#if NCCL_VERSION_CODE >= 21400
        {NCCL_IN_PROGRESS, ncclInProgress},
        {offsetof(struct nccl_config, magic), offsetof(ncclConfig_t, magic)},
        {offsetof(struct nccl_config, version), offsetof(ncclConfig_t, version)},
        {offsetof(struct nccl_config, blocking), offsetof(ncclConfig_t, blocking)},
#endif
#if NCCL_VERSION_CODE >= 22400 /* older headers hide it from C */
        {NCCL_BF16, ncclBfloat16},
#endif
    };
    for (int i = 0; i < COUNT(pairs); i++)
        ck_assert_msg(pairs[i][0] == pairs[i][1], "pair %d is %d and %d", i, pairs[i][0],
                      pairs[i][1]);
#if NCCL_VERSION_CODE >= 21400
    ck_assert_uint_eq(((struct nccl_config)NCCL_NONBLOCKING).magic,
                      ((ncclConfig_t)NCCL_CONFIG_INITIALIZER).magic);
#endif
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_constants_are_nccls);
}
