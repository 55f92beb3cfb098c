/* Hopper's instructions: barriers in shared memory, TMA and wgmma. */
#pragma once

#include "fragments.cuh"

#include <cuda.h>

struct Barrier {
    uint64_t state;

    DEVICE void start(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(arrivals)
                     : "memory");
    }
    DEVICE void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this))
                     : "memory");
    }
    /* Arrives, and holds the phase open until TMA has brought so many bytes. */
    DEVICE void expect(int bytes) {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }
    /* Waits until the phase of this parity has ended. At the start, that of parity 1 has. */
    DEVICE void await(uint32_t parity) {
        asm volatile("{\n"
                     ".reg .pred ended;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
                     "@!ended bra again;\n"
                     "}" ::"r"(shared_address(this)),
                     "r"(parity)
                     : "memory");
    }
};

/* Lets TMA and wgmma see what this thread has stored in shared memory. */
DEVICE void publish_stores() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void load_box(void *to, const CUtensorMap &map, int4 at, Barrier &landed) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2,%3,%4,%5}], [%6];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared_address(&landed))
                 : "memory");
}

/* True in one lane of the warp, all of which must call this. The compiler then knows that the
 * operands of TMA are those of one lane. */
DEVICE bool is_elected() {
    uint32_t elected;
    asm volatile("{\n"
                 ".reg .pred chosen;\n"
                 "elect.sync _|chosen, 0xffffffff;\n"
                 "selp.u32 %0, 1, 0, chosen;\n"
                 "}"
                 : "=r"(elected));
    return elected;
}

/* The whole warp calls this, for a box in each panel of a tile. */
template <int LINES, int ELEMENTS>
DEVICE void load_boxes(char *tile, const CUtensorMap &map, int4 at, Barrier &landed) {
    if (is_elected())
        EACH (panel, ELEMENTS / PANEL)
            load_box(tile + panel * LINES * LINE_BYTES, map,
                     {at.x + panel * PANEL, at.y, at.z, at.w}, landed);
}

DEVICE void prefetch_map(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

DEVICE void prefetch_box(const CUtensorMap &map, int4 at) {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1,%2,%3,%4}];" ::"l"(&map),
                 "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w));
}

DEVICE void store_box(const CUtensorMap &map, int4 at, const void *from) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1,%2,%3,%4}], [%5];\n"
        "cp.async.bulk.commit_group;" ::"l"(&map),
        "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared_address(from))
        : "memory");
}

/* Waits until this thread's boxes have left shared memory. */
DEVICE void await_stored_boxes() {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

DEVICE void store_square(uint32_t at, const uint32_t (&from)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(at),
                 "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
}

/* ---- wgmma: asynchronous products of a warpgroup's four strips ---- */

/* A tile of so many lines as an operand, in units of 16 bytes: where it starts, the step to its
 * next panel, the step to its next 8 lines, and that it is swizzled over 128 bytes. */
template <int LINES> struct Matrix {
    uint32_t low;

    DEVICE explicit Matrix(const void *tile)
        : low(shared_address(tile) / 16 | LINES * LINE_BYTES / 16 << 16) {}
    DEVICE uint64_t after(uint32_t bytes) const {
        constexpr uint64_t high = 8 * LINE_BYTES / 16 | 1U << 30;
        return high << 32 | (low + bytes / 16);
    }
    /* For a product whose depth runs along the lines. */
    DEVICE uint64_t across(int step) const {
        return after(step / 4 * LINES * LINE_BYTES + step % 4 * 32);
    }
    /* For one whose depth runs from line to line. */
    DEVICE uint64_t down(int step) const {
        return after(step * STRIP * LINE_BYTES);
    }
};

DEVICE void open_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void close_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Keeps the compiler from moving work on these registers past this point, either way. */
template <int COLUMNS> DEVICE void pin(Strip<COLUMNS> &strip) {
    EACH (j, COLUMNS / CHUNK)
        EACH (i, 4)
            asm volatile("" : "+f"(strip[j][i])::"memory");
}

/* Waits for the groups of products but for the latest few, of which `results` came. */
template <int BUT, int COLUMNS> DEVICE void await_products(Strip<COLUMNS> &results) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(BUT) : "memory");
    pin<COLUMNS>(results);
}

#define SUMS_8(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define SUMS_32(j) SUMS_8(j), SUMS_8(j + 1), SUMS_8(j + 2), SUMS_8(j + 3)
#define SUMS_64 SUMS_32(0), SUMS_32(4)
#define SUMS_80 SUMS_64, SUMS_8(8), SUMS_8(9)
#define SUMS_96 SUMS_64, SUMS_32(8)
#define SUMS_128 SUMS_96, SUMS_32(12)
#define SUMS_192 SUMS_128, SUMS_32(16), SUMS_32(20)
#define SUMS_256 SUMS_192, SUMS_32(24), SUMS_32(28)
#define NAMES_64                                                                                   \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"                                        \
    ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_80 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define NAMES_96 NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_128 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_192                                                                                  \
    NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"                   \
              ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_256                                                                                  \
    NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"       \
              ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define WGMMA_OF(type, columns, operands, ...)                                                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type             \
                 " {" NAMES_##columns "}, " operands ";"                                           \
                 : SUMS_##columns                                                                  \
                 : __VA_ARGS__)
#define WGMMA(...)                                                                                 \
    if constexpr (std::is_same_v<T, __half>)                                                       \
        WGMMA_OF("f16", __VA_ARGS__);                                                              \
    else                                                                                           \
        WGMMA_OF("bf16", __VA_ARGS__)

/* sums = left * right, or += with ADD. DOWN says which way the depth of `right` runs. */
template <class T, int COLUMNS, bool ADD, bool DOWN>
DEVICE void multiply_async(Strip<COLUMNS> &sums, const uint32_t (&left)[4], uint64_t right) {
#define INPUTS                                                                                     \
    "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right), "n"(+ADD), "n"(+DOWN)
    if constexpr (COLUMNS == 64) {
        WGMMA(64, "{%32,%33,%34,%35}, %36, %37, 1, 1, %38", INPUTS);
    } else if constexpr (COLUMNS == 128) {
        WGMMA(128, "{%64,%65,%66,%67}, %68, %69, 1, 1, %70", INPUTS);
    } else if constexpr (COLUMNS == 192) {
        WGMMA(192, "{%96,%97,%98,%99}, %100, %101, 1, 1, %102", INPUTS);
    } else {
        WGMMA(256, "{%128,%129,%130,%131}, %132, %133, 1, 1, %134", INPUTS);
    }
#undef INPUTS
}

template <class T, int COLUMNS, bool ADD, bool DOWN>
DEVICE void multiply_async(Strip<COLUMNS> &sums, uint64_t left, uint64_t right) {
#define INPUTS "l"(left), "l"(right), "n"(+ADD), "n"(+DOWN)
    if constexpr (COLUMNS == 64) {
        WGMMA(64, "%32, %33, %34, 1, 1, 0, %35", INPUTS);
    } else if constexpr (COLUMNS == 80) {
        WGMMA(80, "%40, %41, %42, 1, 1, 0, %43", INPUTS);
    } else if constexpr (COLUMNS == 96) {
        WGMMA(96, "%48, %49, %50, 1, 1, 0, %51", INPUTS);
    } else {
        WGMMA(128, "%64, %65, %66, 1, 1, 0, %67", INPUTS);
    }
#undef INPUTS
}
