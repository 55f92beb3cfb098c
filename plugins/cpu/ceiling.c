/* Measures the memory bandwidth that pointwise kernels are compared with. The loop reads and writes
 * cache lines in a given ratio, and computes next to nothing. */
#include "plugin.h"
#include "simd/vec.h"

INLINE vec read_line(vec sum, const char *line, int64_t ahead) {
    if (ahead)
        vec_prefetch(line, ahead);
    for (int at = 0; at < LINE_BYTES; at += VEC_BYTES)
        sum ^= vec_load(line + at, VEC_BYTES);
    return sum;
}

INLINE void move_lines(const struct ceiling *loop, int streams, int64_t ahead) {
    const int64_t reads = loop->read / streams;
    const int64_t writes = loop->written;
    const char *from = loop->from;
    char *to = loop->to;
    const bool stream_stores = loop->stream;
    vec sum = {0};
    int64_t reads_due = 0; /* spreads the reads evenly among the writes */
    for (int64_t left = writes; left > 0; left--, to += LINE_BYTES) {
        for (reads_due += reads; reads_due >= writes; reads_due -= writes, from += LINE_BYTES)
            for (int stream = 0; stream < streams; stream++)
                sum = read_line(sum, from + stream * reads * LINE_BYTES, ahead);
        for (int at = 0; at < LINE_BYTES; at += VEC_BYTES)
            vec_store(to + at, sum, stream_stores);
    }
    for (int64_t line = 0; !writes && line < loop->read; line++)
        sum = read_line(sum, from + line * LINE_BYTES, ahead);
    volatile uint8_t used = sum[0];
    (void)used;
}

INLINE void move_lines_by(const struct ceiling *loop, int streams) {
    if (loop->ahead)
        move_lines(loop, streams, loop->ahead);
    else
        move_lines(loop, streams, 0);
}

void FOR_ISA(ceiling)(const struct ceiling *loop) {
    if (loop->streams == 1)
        move_lines_by(loop, 1);
    else if (loop->streams == 2)
        move_lines_by(loop, 2);
    else if (loop->streams == 4)
        move_lines_by(loop, 4);
    else
        move_lines_by(loop, 8);
    if (loop->stream)
        stream_fence();
}
