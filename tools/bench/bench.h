/* What `opdock bench` measures, and how it shows it. */
#ifndef OPDOCK_TOOLS_BENCH_H
#define OPDOCK_TOOLS_BENCH_H

#include "common/common.h"

/* Times are for one call. */
struct result {
    const char *spelled, *impl;
    bool routed;
    int32_t ranks; /* 0 unless it is a collective */
    uint64_t bytes;
    double seconds;
    const char *ceiling; /* the fastest bare loop, or NULL if the device has none */
    double ceiling_seconds;
    double host_seconds, launch_seconds; /* to queue it, and an empty launch; 0 on host memory */
};

struct bench_report {
    bool json, begun;
    opdock_text text;
    const char *last_case;
};

void bench_report_begin(struct bench_report *report, const opdock_device_info *device);
void bench_report_add(struct bench_report *report, const struct result *result);
void bench_report_end(struct bench_report *report);

#endif
