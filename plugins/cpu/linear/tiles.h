/* AMX's instructions. A test has a header that emulates them. */
#include <immintrin.h>

enum { TILE_FEATURES = OPDOCK_CPU_AMX_BF16 | OPDOCK_CPU_AMX_INT8 };

struct tile_configuration {
    uint8_t bytes[64];
};

/* A host may configure a thread's registers only once, as ggml does, so it gets that back. Where it
 * had none, loading the zeros releases them. GCC 12's intrinsics claim only 8 of these bytes. */
static _Thread_local struct tile_configuration host_tiles;

static inline void tile_configure(const void *shapes) {
    __asm__ volatile("sttilecfg %0" : "=m"(host_tiles));
    __asm__ volatile("ldtilecfg %0" : : "m"(*(const struct tile_configuration *)shapes));
}

static inline void tile_release(void) {
    __asm__ volatile("ldtilecfg %0" : : "m"(host_tiles));
}

#define tiles_permitted amx_permitted
#define tile_zero _tile_zero
#define tile_load _tile_loadd
#define tile_store _tile_stored
#define tile_add_pairs _tile_dpbf16ps
#define tile_add_bytes _tile_dpbsud /* signed on the left, and unsigned on the right */
