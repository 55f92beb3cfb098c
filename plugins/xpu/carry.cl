/* Compensated summation: adds `low` to `high`, and leaves the rounding error in `low`. A long sum
 * that is added to `low`, and carried like this now and then, is as accurate as a short one. */
#define CARRY(type, high, low)                                                                     \
    do {                                                                                           \
        const type before = (high), after = before + (low);                                        \
        (low) -= after - before;                                                                   \
        (high) = after;                                                                            \
    } while (0)
