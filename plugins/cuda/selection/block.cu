/* Rows that a team takes from start to end. A team is a warp, of which a block has several, or a
 * block.
 *
 * The best k elements lie in the best k groups, where a group is as good as its least key. So the
 * team reads the top level once, keeping only each group's least key in shared memory; cuts those
 * to a list of little more than k; and then goes down, level by level, reading only the listed
 * groups and listing what is within the bound. A list that would overflow, as when values crowd
 * together, is cut again first. Lists are filled through an atomic, but the last is then sorted, or
 * put in the order of positions.
 *
 * The levels between the row and the top are written by the summary kernel, on the whole device.
 * With groups of one and k the row's length, what is left is a merge sort. */
#include "cut.cuh"
#include "line.cuh"
#include "merge.cuh"
#include "unsorted.cuh"

namespace {

template <int W>
__global__ void __launch_bounds__(SUMMARY_THREADS)
    summary(const __grid_constant__ block_args args) {
    const uint32_t index = blockIdx.x / args.slices, slice = blockIdx.x % args.slices;
    const Line<W> line = Line<W>(args.rows, Row(args.rows, index)).level(args, args.top, index);
    const level &above = args.levels[args.top + 1];
    await_previous_kernel();
    admit_next_kernel();
    Line<W> part = line; /* ends with the block's slice */
    part.end = lesser(line.end, (slice + 1) * SUMMARY_THREADS * SUMMARY_LOADS * line.COUNT);
    part.summarise(slice * SUMMARY_THREADS * SUMMARY_LOADS + threadIdx.x, SUMMARY_THREADS,
                   args.levels[args.top].group_log2,
                   reinterpret_cast<Word<W> *>(above.keys + index * above.pitch));
}

template <class K> struct List {
    Entry<K> *entries;
    uint32_t count;
};

/* Counts what `fill` pushes, which may be more than the list held. */
template <class Fill> DEVICE uint32_t counted(const Team &team, Fill fill) {
    if (team.rank == 0)
        *team.counter() = 0;
    team.sync();
    fill();
    team.sync();
    const uint32_t count = *team.counter();
    team.sync();
    return count;
}

/* Lists the best of the keys in shared memory, and sets the bound that they are within. */
template <int W>
DEVICE uint32_t list_top(const block_args &args, const Team &team, const Word<W> *keys,
                         uint32_t first, uint32_t end, Entry<Key<W>> *to, Entry<Key<W>> &bound,
                         Window<Key<W>> &window) {
    using E = Entry<Key<W>>;
    using Vector = Packed<W>;
    /* Many keys are read a vector at a time, but for those at either end. */
    const bool many = end - first >= 2 * Vector::COUNT * team.size;
    const uint32_t vectors_first = many ? (first + Vector::COUNT - 1) & ~(Vector::COUNT - 1U) : end;
    const uint32_t vectors_end = many ? end & ~(Vector::COUNT - 1U) : end;
    const auto each_whole = [&](auto f) {
#pragma unroll 1
        for (uint32_t i = vectors_first + team.rank * Vector::COUNT; i < vectors_end;
             i += team.size * Vector::COUNT)
            f(i, *reinterpret_cast<const Vector *>(keys + i));
    };
    const auto each_other = [&](auto f) {
        const uint32_t skipped = vectors_end - vectors_first;
#pragma unroll 4
        for (uint32_t i = first + team.rank; i < end - skipped; i += team.size) {
            const uint32_t position = i < vectors_first ? i : i + skipped;
            f(E{position, keys[position]});
        }
    };
    const auto each = [&](auto f) {
        each_whole([&](uint32_t position, Vector vector) {
            EACH (i, Vector::COUNT)
                f(E{position + i, vector[i]});
        });
        each_other(f);
    };
    if (end - first <= args.max_entries) {
        for (uint32_t i = first + team.rank; i < end; i += team.size)
            to[i - first] = {i, keys[i]};
        team.sync();
        bound = E::last();
        return end - first;
    }
    bound = cut<Key<W>>(team, end - first, end, args.rows.kept, args.max_entries, window, each);
    return counted(team, [&] {
        each_whole([&](uint32_t position, Vector vector) {
            uint32_t mask = 0;
            EACH (i, Vector::COUNT)
                mask |= uint32_t{!(bound < E{position + i, vector[i]})} << i;
            uint32_t place = mask ? atomicAdd(team.counter(), __popc(mask)) : 0;
            EACH (i, Vector::COUNT)
                if (mask >> i & 1)
                    to[place++] = {position + i, vector[i]};
        });
        each_other([&](E entry) {
            if (!(bound < entry))
                to[atomicAdd(team.counter(), 1)] = entry;
        });
    });
}

/* Calls `f(first, keys, mask)` for the vectors of the listed groups that have entries within the
 * bound, where `mask` has a bit for each of those. */
template <int W, int LOADS, class F>
DEVICE void each_vector(const Team &team, const Line<W> &line, List<Key<W>> groups,
                        uint32_t group_log2, Entry<Key<W>> bound, F f) {
    const uint32_t lanes_log2 = group_log2 - line.COUNT_LOG2;
    const uint32_t total = groups.count << lanes_log2;
#pragma unroll 1
    for (uint32_t next = team.rank; next < total; next += LOADS * team.size) {
        uint32_t vectors[LOADS];
        Packed<W> loaded[LOADS];
#pragma unroll
        for (int l = 0; l < LOADS; l++) {
            const uint32_t item = next + l * team.size;
            vectors[l] = item < total ? groups.entries[item >> lanes_log2].position << lanes_log2 |
                                            (item & ((1U << lanes_log2) - 1))
                                      : ~0U;
            if (vectors[l] < line.vectors())
                loaded[l] = line.elements(vectors[l]);
        }
#pragma unroll
        for (int l = 0; l < LOADS; l++) {
            if (vectors[l] >= line.vectors())
                continue;
            const Packed<W> keys = loaded[l].keys(line.order);
            const uint32_t first = vectors[l] * line.COUNT;
            uint32_t mask = 0;
#pragma unroll
            for (uint32_t i = 0; i < line.COUNT; i++)
                mask |= uint32_t{!(bound < Entry<Key<W>>{first + i, keys[i]})} << i;
            if (first < line.lead)
                mask &= ~0U << line.lead;
            if (line.end - first < line.COUNT)
                mask &= (1U << (line.end - first)) - 1;
            if (mask)
                f(first, keys, mask);
        }
    }
}

template <int W>
DEVICE Entry<Key<W>> cut_groups(Team team, Line<W> line, List<Key<W>> groups, uint32_t group_log2,
                                Entry<Key<W>> bound, uint32_t count, uint32_t k,
                                uint32_t max_entries) {
    return cut<Key<W>>(team, count, line.end, k, max_entries, [&](auto f) {
        each_vector<W, 1>(team, line, groups, group_log2, bound,
                          [&](uint32_t first, Packed<W> keys, uint32_t mask) {
#pragma unroll
                              for (uint32_t i = 0; i < line.COUNT; i++)
                                  if (mask >> i & 1)
                                      f(Entry<Key<W>>{first + i, keys[i]});
                          });
    });
}

/* Lists what the listed groups have within the bound, which is first made one of their level. */
template <int W>
DEVICE uint32_t descend(const block_args &args, const Team &team, const Line<W> &line,
                        List<Key<W>> groups, uint32_t group_log2, Entry<Key<W>> *to,
                        Entry<Key<W>> &bound) {
    const auto push = [&](uint32_t first, Packed<W> keys, uint32_t mask) {
        uint32_t place = atomicAdd(team.counter(), __popc(mask));
        if (place + __popc(mask) > args.capacity)
            return;
#pragma unroll
        for (uint32_t i = 0; i < line.COUNT; i++)
            if (mask >> i & 1)
                to[place++] = {first + i, keys[i]};
    };
    bound.position = ~(~bound.position << group_log2);
    for (;;) {
        const uint32_t count =
            counted(team, [&] { each_vector<W, 2>(team, line, groups, group_log2, bound, push); });
        if (count <= args.capacity)
            return count;
        bound = cut_groups(team, line, groups, group_log2, bound, count, args.rows.kept,
                           args.max_entries);
    }
}

template <int W>
__global__ void __launch_bounds__(MAX_TEAM_THREADS)
    choose(const __grid_constant__ block_args args) {
    using E = Entry<Key<W>>;
    int64_t index;
    const Team team = team_of(args, index);
    const rows &rows = args.rows;
    uint32_t *marks = team.bins + args.marks_start / sizeof(uint32_t);
    for (uint32_t word = team.rank; word < BINS * args.mark_words; word += team.size)
        marks[word] = 0;
    await_previous_kernel();
    admit_next_kernel();
    if (index >= rows.count)
        return;
    const Row row(rows, index);
    const Line<W> bottom(rows, row);
    List<Key<W>> list = {reinterpret_cast<E *>(team.room()), 0};
    E *spare = list.entries + args.capacity;
    Word<W> *keys = reinterpret_cast<Word<W> *>(spare); /* done with before it is needed */

    const Line<W> top = bottom.level(args, args.top, index);
    const uint32_t top_log2 = args.levels[args.top].group_log2;
    if (top_log2)
        top.summarise(team.rank, team.size, top_log2, keys);
    else
        top.copy_keys(team.rank, team.size, keys);
    team.sync();
    E bound;
    Window<Key<W>> window = {};
    list.count = list_top<W>(args, team, keys, top_log2 ? 0 : top.lead,
                             ((top.end - 1) >> top_log2) + 1, list.entries, bound, window);
#pragma unroll 1
    for (uint32_t number = args.top + (top_log2 != 0); number--;) {
        E *const above = list.entries;
        list = {spare, descend(args, team, bottom.level(args, number, index), list,
                               args.levels[number].group_log2, spare, bound)};
        spare = above;
        window = {};
    }
    const E *sorted = spare;
    if (args.mark_words)
        keep_by_position(team, list.entries, list.count, bottom.end, rows.kept, window, marks,
                         args.mark_words, spare);
    else
        sorted = sort_entries(team, list.entries, list.count, spare);
    for (uint32_t place = team.rank; place < rows.kept; place += team.size) {
        const E entry = sorted[place];
        const uint32_t position = entry.position - bottom.lead;
        row.emit<W>(rows, place, position, [&] {
            return bits_of<W>(entry.key, rows.order, row.element(rows, OPDOCK_ROW_X, position));
        });
    }
}

} // namespace

const void *summary_kernel(int width) {
    return KERNEL_OF_WIDTH(width, summary);
}

const void *block_topk_kernel(int width) {
    return KERNEL_OF_WIDTH(width, choose);
}
