/* Declares the subcommand that times implementations, and its report. */
#ifndef OPDOCK_TOOLS_BENCH_H
#define OPDOCK_TOOLS_BENCH_H

#include "common/common.h"

/* One implementation's result on one case. Times are for one call. */
struct bench_result {
    const char *case_text, *impl;
    bool routed;
    int32_t ranks; /* 0 unless the op is a collective */
    uint64_t bytes;
    uint64_t operations; /* 0 if the op does not count them */
    double seconds;
    const char *ceiling; /* the loop that bounds the call, or NULL if the device has none */
    double ceiling_seconds;
    /* The host's times to queue the call and an empty launch. Both are 0 on host memory. */
    double host_seconds, launch_seconds;
};

struct bench_report {
    bool json, begun;
    opdock_text text;
    const char *last_case;
};

/* ---- bench.c ---- */

enum exit_status bench_main(struct session *session);

/* ---- bench_report.c ---- */

void bench_report_begin(struct bench_report *report, const opdock_device_info *device);
void bench_report_add(struct bench_report *report, const struct bench_result *result);
void bench_report_end(struct bench_report *report);

#endif
