/* Checks a device's description, and counts shared-memory bank conflicts. */
#include <opdock/sdk/banks.h>

#include <string.h>

static bool is_power_within(int32_t value, int32_t max) {
    return value > 0 && value <= max && !(value & (value - 1));
}

const char *opdock_simt_refusal(const opdock_simt *device, int32_t element_bytes) {
    enum { WIDEST = 64 };
    if (!is_power_within(device->subgroup_size, OPDOCK_MAX_SUBGROUP) ||
        !is_power_within(device->banks, OPDOCK_MAX_BANKS))
        return "the subgroup size and the number of banks must be powers of two up to 128";
    if (!is_power_within(device->bank_bytes, WIDEST) ||
        !is_power_within(device->vector_bytes, WIDEST))
        return "the widths of a bank and of a vector must be powers of two up to 64";
    if (device->vector_bytes > device->banks * device->bank_bytes)
        return "a vector must not be wider than all the banks";
    if (!is_power_within(element_bytes, device->vector_bytes))
        return "an element's size must be a power of two, and at most a vector's";
    return NULL;
}

/* Treats a bank as being as wide as the access, since aligned vectors share all their banks or
 * none. */
static int32_t degree_of_phase(const int32_t *offsets, int32_t lanes, int word_log2,
                               int32_t banks) {
    uint8_t newest[OPDOCK_MAX_BANKS]; /* the head of each bank's list of lanes, counted from 1 */
    uint8_t earlier[OPDOCK_MAX_SUBGROUP];
    int32_t degree = 1;
    memset(newest, 0, sizeof newest);
    for (int32_t lane = 0; lane < lanes; lane++) {
        const int32_t word = offsets[lane] >> word_log2;
        uint8_t *chain = &newest[word & (banks - 1)];
        int32_t other = *chain;
        int32_t words = 1;
        for (; other && offsets[other - 1] >> word_log2 != word; other = earlier[other - 1])
            words++;
        if (other)
            continue;
        earlier[lane] = *chain;
        *chain = (uint8_t)(lane + 1);
        degree = words > degree ? words : degree;
    }
    return degree;
}

int32_t opdock_conflict_degree(const opdock_simt *device, const int32_t *offsets, int32_t lanes,
                               int32_t width) {
    const int word_log2 =
        __builtin_ctz((unsigned)(width > device->bank_bytes ? width : device->bank_bytes));
    const int32_t phase = device->banks * device->bank_bytes >> word_log2;
    int32_t degree = 1;
    for (int32_t first = 0; first < lanes; first += phase) {
        const int32_t own = degree_of_phase(
            offsets + first, lanes - first < phase ? lanes - first : phase, word_log2, phase);
        degree = own > degree ? own : degree;
    }
    return degree;
}
