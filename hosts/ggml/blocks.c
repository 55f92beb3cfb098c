/* Splits blocks into planes, and finds them again from their values. */
#include "blocks.h"

enum { MOST_VALUES = 256, MOST_GROUPS = 16, MOST_BYTES = 210, HALF_SIGN = 0x8000 };

static ggml_fp16_t half_at(const uint8_t *bytes) {
    return (ggml_fp16_t)(bytes[0] | bytes[1] << 8);
}

/* The low nibbles of the bytes come first, and then the high ones. */
static inline void split_nibbles(const uint8_t *restrict bytes, int count, int bias,
                                 uint8_t *restrict values) {
    for (int i = 0; i < count; i++) {
        values[i] = (uint8_t)((bytes[i] & 15) - bias);
        values[count + i] = (uint8_t)((bytes[i] >> 4) - bias);
    }
}

static void split_q4_0(const uint8_t *restrict block, uint8_t *restrict values,
                       const struct planes *to) {
    *to->d = half_at(block);
    split_nibbles(block + 2, 16, 8, values);
}

static void split_q5_0(const uint8_t *restrict block, uint8_t *restrict values,
                       const struct planes *to) {
    *to->d = half_at(block);
    split_nibbles(block + 6, 16, 16, values);
    for (int i = 0; i < 32; i++)
        values[i] += (uint8_t)((block[2 + i / 8] >> i % 8 & 1) << 4);
}

static void split_q8_0(const uint8_t *restrict block, uint8_t *restrict values,
                       const struct planes *to) {
    *to->d = half_at(block);
    memcpy(values, block + 2, 32);
}

/* Twelve bytes hold eight scales and eight offsets of six bits. The first four of each fill the low
 * bits of a byte, whose top two bits belong to one of the last four. */
static void split_header(const uint8_t *block, const struct planes *to) {
    const uint8_t *scales = block + 4;
    const uint8_t *offsets = block + 8;
    const uint8_t *nibbles = block + 12;
    *to->d = half_at(block);
    *to->d_offset = half_at(block + 2) ^ HALF_SIGN;
    for (int i = 0; i < 4; i++) {
        to->scales[i] = scales[i] & 63;
        to->offsets[i] = offsets[i] & 63;
        to->scales[4 + i] = (uint8_t)((scales[i] >> 2 & 48) | (nibbles[i] & 15));
        to->offsets[4 + i] = (uint8_t)((offsets[i] >> 2 & 48) | nibbles[i] >> 4);
    }
}

static void split_q4_k(const uint8_t *restrict block, uint8_t *restrict values,
                       const struct planes *to) {
    split_header(block, to);
    for (size_t pair = 0; pair < 4; pair++)
        split_nibbles(block + 16 + 32 * pair, 32, 0, values + 64 * pair);
}

static void split_q5_k(const uint8_t *restrict block, uint8_t *restrict values,
                       const struct planes *to) {
    split_header(block, to);
    for (size_t pair = 0; pair < 4; pair++)
        split_nibbles(block + 48 + 32 * pair, 32, 0, values + 64 * pair);
    for (int group = 0; group < 8; group++)
        for (int i = 0; i < 32; i++)
            values[32 * group + i] += (uint8_t)((block[16 + i] >> group & 1) << 4);
}

static void split_q6_k(const uint8_t *restrict block, uint8_t *restrict values,
                       const struct planes *to) {
    *to->d = half_at(block + 208);
    memcpy(to->scales, block + 192, 16);
    for (size_t half = 0; half < 2; half++, values += 128) {
        const uint8_t *tops = block + 128 + 32 * half;
        split_nibbles(block + 64 * half, 64, 32, values);
        for (int i = 0; i < 32; i++) {
            values[i] += (uint8_t)(tops[i] << 4 & 48);
            values[32 + i] += (uint8_t)(tops[i] << 2 & 48);
            values[64 + i] += tops[i] & 48;
            values[96 + i] += (uint8_t)(tops[i] >> 2 & 48);
        }
    }
}

const struct block_format *block_format_of(enum ggml_type type) {
    static const struct block_format formats[GGML_TYPE_COUNT] = {
        [GGML_TYPE_Q4_0] = {4, 32, false, false, split_q4_0},
        [GGML_TYPE_Q5_0] = {5, 32, false, false, split_q5_0},
        [GGML_TYPE_Q8_0] = {8, 32, false, false, split_q8_0},
        [GGML_TYPE_Q4_K] = {4, 32, true, true, split_q4_k},
        [GGML_TYPE_Q5_K] = {5, 32, true, true, split_q5_k},
        [GGML_TYPE_Q6_K] = {6, 16, true, false, split_q6_k}};
    return type < GGML_TYPE_COUNT && formats[type].split ? &formats[type] : NULL;
}

void split_blocks(enum ggml_type type, const uint8_t *blocks, int64_t count, struct planes planes) {
    const struct block_format *format = block_format_of(type);
    const int64_t values = ggml_blck_size(type);
    const int64_t groups = format->has_scales ? values / format->group : 0;
    const size_t bytes = ggml_type_size(type);
    for (int64_t i = 0; i < count; i++, blocks += bytes) {
        format->split(blocks, planes.values, &planes);
        planes.values += values;
        planes.scales += groups;
        planes.offsets += groups * format->has_offsets;
        planes.d++;
        planes.d_offset += format->has_offsets;
    }
}

/* ---- From values back to blocks ---- */

/* One block's planes. */
union fields {
    struct {
        ggml_fp16_t d, d_offset;
        uint8_t scales[MOST_GROUPS], offsets[MOST_GROUPS], values[MOST_VALUES];
    };
    uint8_t bytes[4 + 2 * MOST_GROUPS + MOST_VALUES];
};

static union fields fields_of(enum ggml_type type, const uint8_t *block) {
    union fields all = {.bytes = {0}};
    split_blocks(type, block, 1,
                 (struct planes){all.values, all.scales, all.offsets, &all.d, &all.d_offset});
    return all;
}

/* Each bit of a block adds a power of two to one byte of its fields, which splitting shows. */
struct bit_map {
    union fields zero;
    uint16_t byte[8 * MOST_BYTES];
    uint8_t power[8 * MOST_BYTES];
};

static void map_bits(enum ggml_type type, struct bit_map *map) {
    uint8_t block[MOST_BYTES] = {0};
    *map = (struct bit_map){.zero = fields_of(type, block)};
    for (size_t bit = 0; bit < 8 * ggml_type_size(type); bit++) {
        block[bit / 8] = (uint8_t)(1 << bit % 8);
        const union fields one = fields_of(type, block);
        block[bit / 8] = 0;
        while (one.bytes[map->byte[bit]] == map->zero.bytes[map->byte[bit]])
            map->byte[bit]++;
        map->power[bit] = (uint8_t)(one.bytes[map->byte[bit]] - map->zero.bytes[map->byte[bit]]);
    }
}

/* Whether integers of the format give exactly the values of a group. */
static bool fits(const struct block_format *format, const float *values, float scale, float offset,
                 uint8_t *integers) {
    const float least = format->has_offsets ? 0 : -(float)(1 << (format->bits - 1));
    for (int i = 0; i < format->group; i++) {
        const float integer = scale == 0 ? 0 : rintf((values[i] - offset) / scale);
        if (integer * scale + offset != values[i] || integer < least ||
            integer >= least + (float)(1 << format->bits))
            return false;
        integers[i] = (uint8_t)(int)integer;
    }
    return true;
}

/* The largest value is some integer times d. */
static void find_d(const struct block_format *format, const float *values, union fields *found) {
    float extreme = 0;
    for (int i = 0; i < format->group; i++)
        extreme = fabsf(values[i]) > fabsf(extreme) ? values[i] : extreme;
    for (int integer = 1 << (format->bits - 1); integer > 0; integer--)
        for (int sign = -1; sign <= 1; sign += 2) {
            found->d = ggml_fp32_to_fp16(extreme / (float)(sign * integer));
            if (fits(format, values, ggml_fp16_to_fp32(found->d), 0, found->values))
                return;
        }
    found->d = ggml_fp32_to_fp16(NAN);
}

/* The offset is usually the least value, so the search starts there. */
static void find_scales(const struct block_format *format, const float *values, ptrdiff_t group,
                        union fields *found) {
    const float d = ggml_fp16_to_fp32(found->d);
    const float d_offset = ggml_fp16_to_fp32(found->d_offset);
    const int offsets = format->has_offsets ? 64 : 1;
    float least = 0;
    for (int i = 0; i < format->group; i++)
        least = values[i] < least ? values[i] : least;
    const int guess = (int)fmaxf(0, fminf(rintf(least / d_offset), 63));
    for (int i = 0; i < offsets; i++)
        for (int scale = format->has_offsets ? 0 : -128; scale < (format->has_offsets ? 64 : 128);
             scale++) {
            const int offset = (guess + i) % offsets;
            found->scales[group] = (uint8_t)scale;
            found->offsets[group] = (uint8_t)offset;
            if (fits(format, values, d * (float)scale, d_offset * (float)offset,
                     found->values + group * format->group))
                return;
        }
}

void join_blocks(enum ggml_type type, const float *values, int64_t count, struct planes known,
                 uint8_t *blocks) {
    const struct block_format *format = block_format_of(type);
    const int64_t block_values = ggml_blck_size(type);
    const size_t bytes = ggml_type_size(type);
    struct bit_map map;
    map_bits(type, &map);
    memset(blocks, 0, (size_t)count * bytes);
    for (int64_t i = 0; i < count; i++, values += block_values, blocks += bytes) {
        union fields found = map.zero;
        if (format->has_scales) {
            found.d = known.d[i];
            found.d_offset = format->has_offsets ? known.d_offset[i] : 0;
            for (ptrdiff_t group = 0; group < block_values / format->group; group++)
                find_scales(format, values + group * format->group, group, &found);
        } else {
            find_d(format, values, &found);
        }
        for (size_t bit = 0; bit < 8 * bytes; bit++) {
            const int added = found.bytes[map.byte[bit]] - map.zero.bytes[map.byte[bit]];
            blocks[bit / 8] |= (uint8_t)(((added & map.power[bit]) != 0) << bit % 8);
        }
    }
}
