/* take and put. A team of work-items takes a segment of one row, so it reads one id, and moves
 * units side by side. `move` keeps the bits, and its units have up to 16 bytes. `cast` converts
 * runs of RUN elements, and also reads packed tables. */

struct share {
    long rows, table; /* the offsets of the run */
    long id;          /* -1 if it is out of range */
    long first, end;  /* units */
};

DEVICE struct share share_of(const struct lookup_args *all, global const char *ids) {
    const long team = (all->first * GROUP + get_global_id(0)) >> all->lanes_log2;
    const long run = all->segments == 1 ? team : team / all->segments;
    const long segment_units = (long)all->item_units << all->lanes_log2;
    long offsets[OPDOCK_LOOP_OPERANDS];
    find_row(&all->runs, min(run, (long)all->runs.count - 1), offsets);
    global const char *at = ids + all->ids_start + offsets[IDS];
    const long given = all->long_ids ? *(global const long *)at : *(global const int *)at;
    const long id = (ulong)given < (ulong)all->table_rows ? given : -1;
    const long first = (team - run * all->segments) * segment_units +
                       (get_local_id(0) & (1 << all->lanes_log2) - 1);
    const bool idle = run >= all->runs.count || (id < 0 && all->puts);
    return (struct share){all->rows.start + offsets[ROWS],
                          all->table.start + offsets[TABLE] + id * all->row_stride, id, first,
                          idle ? 0 : min(all->units, first + segment_units)};
}

#if MOVES
KERNEL move(global char *rows, global char *table, global const char *ids,
            const struct lookup_args all) {
    const struct share own = share_of(&all, ids);
    global char *from = all.puts ? rows + own.rows : table + own.table;
    global char *to = all.puts ? table + own.table : rows + own.rows;
    uint4 held[MAX_UNITS];
    UNROLL for (int i = 0; i < MAX_UNITS; i++) {
        const long unit = own.first + (i << all.lanes_log2);
        global const char *at = from + unit * (all.puts ? all.rows.step : all.table.step);
        held[i] = 0;
        if (unit < own.end && own.id >= 0 && all.unit_bytes == 16)
            held[i] = *(global const uint4 *)at;
        else if (unit < own.end && own.id >= 0)
            held[i].lo = as_uint2((ulong)LOAD_ELEMENT(global, at, all.unit_bytes));
    }
    UNROLL for (int i = 0; i < MAX_UNITS; i++) {
        const long unit = own.first + (i << all.lanes_log2);
        global char *at = to + unit * (all.puts ? all.table.step : all.rows.step);
        if (unit < own.end && all.unit_bytes == 16)
            *(global uint4 *)at = held[i];
        else if (unit < own.end)
            STORE_ELEMENT(global, at, all.unit_bytes, as_ulong(held[i].lo));
    }
}
#else
KERNEL cast(global char *rows, global char *table, global const char *ids,
            const struct lookup_args all) {
    const struct share own = share_of(&all, ids);
    const long k = own.first * RUN;
    if (own.first >= own.end)
        return;
    global const char *from = all.puts ? rows + own.rows : table + own.table;
    global char *to = all.puts ? table + own.table : rows + own.rows;
    const struct view target = all.puts ? all.table : all.rows;
    values run = 0;
    if (own.id >= 0)
        run = all.packed ? read_run(&all.weight, from, own.id, k, all.length)
                         : load_run(from, all.puts ? all.rows : all.table, k, all.length);
    if (all.scaled)
        run /= number_from_bits(all.scale);
    store_cast(to, target, k, all.length, run);
}
#endif
