/* A team of 2^lanes_log2 work-items takes a row, and a work-group holds one team or several. */
#define SUM(a, b) ((a) + (b))

/* Leaves in `value`, in every lane, the combination of all the team's values, in a fixed order.
 * `shared` has a place for each work-item. The whole group must come here. */
#define REDUCE_TEAM(combine, shared, value, lanes_log2)                                            \
    do {                                                                                           \
        const uint own = get_local_id(0), count = 1U << (lanes_log2), few = min(count, 16U);       \
        const uint leader = own & -count;                                                          \
        (shared)[own] = (value);                                                                   \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        if (own - leader < few) {                                                                  \
            for (uint other = few; other < count; other += few)                                    \
                (value) = combine(value, (shared)[own + other]);                                   \
            (shared)[own] = (value);                                                               \
        }                                                                                          \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        (value) = (shared)[leader];                                                                \
        for (uint other = 1; other < few; other++)                                                 \
            (value) = combine(value, (shared)[leader + other]);                                    \
    } while (0)

struct team {
    long offsets[OPDOCK_LOOP_OPERANDS];
    long first, stride; /* this lane's first element, and the distance between its runs */
    long length;        /* of the row; 0 in a team that has none */
};

DEVICE struct team team_of(const struct row_axes *rows, uint lanes_log2, long length) {
    const uint row = get_group_id(0) * (GROUP >> lanes_log2) + (get_local_id(0) >> lanes_log2);
    struct team team;
    find_row(rows, min(row, rows->count - 1), team.offsets);
    team.first = (get_local_id(0) & ((1U << lanes_log2) - 1)) * RUN;
    team.stride = RUN << lanes_log2;
    team.length = row < rows->count ? length : 0;
    return team;
}
