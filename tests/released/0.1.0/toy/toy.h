/* The toy plugin is sound. It drives two devices, and its op reports what a call was given:
 *
 *   toy.probe(x, scratch=0, style=plain, extra=0) -> seen i64[SEEN_COUNT], size i64[]
 *
 * `extra` and style "fancy" are of the op's revision 1. Its implementations, on toy and cpu:
 *
 *   first    priority 20, but 5 from 100 elements on; revision 0; declines f64; draws
 *   second   priority 10; revision 1; declines bool
 *   never    unavailable */
#ifndef OPDOCK_TESTS_TOY_H
#define OPDOCK_TESTS_TOY_H

enum { TOY_X, TOY_SCRATCH, TOY_STYLE, TOY_SEEN, TOY_SIZE, TOY_EXTRA };
enum { SEEN_IMPL, SEEN_LEVEL, SEEN_STREAM, SEEN_SCRATCH, SEEN_DEVICE, SEEN_CURRENT, SEEN_COUNT };

#endif
