/* AMX's instructions, for multiply_amx.c. A test has a header that emulates them. */
#include <immintrin.h>

enum { TILE_FEATURES = OPDOCK_CPU_AMX_BF16 | OPDOCK_CPU_AMX_INT8 };

#define tiles_permitted amx_permitted
#define tile_configure _tile_loadconfig
#define tile_release _tile_release
#define tile_zero _tile_zero
#define tile_load _tile_loadd
#define tile_store _tile_stored
#define tile_add_pairs _tile_dpbf16ps
#define tile_add_bytes _tile_dpbsud /* signed on the left, and unsigned on the right */
