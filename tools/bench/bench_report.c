/* Prints the results of `opdock bench`, as text or JSON. */
#include "bench/bench.h"

#include <stdio.h>

void bench_report_begin(struct bench_report *report, const opdock_device_info *device) {
    report->begun = true;
    if (!report->json) {
        printf("%s (%s); * marks the route\n", device->name, device->model);
        return;
    }
    opdock_json_open(&report->text, NULL, '{');
    opdock_json_string(&report->text, "device", device->name);
    opdock_json_string(&report->text, "model", device->model);
    opdock_json_open(&report->text, "results", '[');
}

static void print_result(struct bench_report *report, const struct bench_result *result) {
    const double gigabytes = (double)result->bytes * 1e-9;
    show_progress(NULL);
    if (report->last_case != result->case_text) {
        printf(result->ranks ? "\n%s, ranks: %d\n" : "\n%s\n", result->case_text, result->ranks);
        if (result->ceiling)
            printf("    %-16s %11.3f us %8.1f GB/s   %s\n", "ceiling",
                   result->ceiling_seconds * 1e6, gigabytes / result->ceiling_seconds,
                   result->ceiling);
    }
    report->last_case = result->case_text;
    printf("  %c %-16s %11.3f us %8.1f GB/s", result->routed ? '*' : ' ', result->impl,
           result->seconds * 1e6, gigabytes / result->seconds);
    if (result->ceiling)
        printf("  %5.1f%%", 100 * result->ceiling_seconds / result->seconds);
    if (result->operations)
        printf("  %9.1f Gop/s", (double)result->operations * 1e-9 / result->seconds);
    if (result->launch_seconds > 0)
        printf("   host %.2f us, %.2fx an empty launch", result->host_seconds * 1e6,
               result->host_seconds / result->launch_seconds);
    printf("\n");
}

void bench_report_add(struct bench_report *report, const struct bench_result *result) {
    opdock_text *json = &report->text;
    if (!report->json) {
        print_result(report, result);
        return;
    }
    opdock_json_open(json, NULL, '{');
    opdock_json_string(json, "case", result->case_text);
    opdock_json_string(json, "impl", result->impl);
    opdock_json_number(json, "seconds", result->seconds);
    opdock_json_bool(json, "routed", result->routed);
    if (result->ranks)
        opdock_json_int(json, "ranks", result->ranks);
    opdock_json_int(json, "bytes", (int64_t)result->bytes);
    if (result->operations)
        opdock_json_int(json, "operations", (int64_t)result->operations);
    if (result->ceiling) {
        opdock_json_string(json, "ceiling", result->ceiling);
        opdock_json_number(json, "ceiling_seconds", result->ceiling_seconds);
        opdock_json_number(json, "share", result->ceiling_seconds / result->seconds);
    }
    if (result->launch_seconds > 0) {
        opdock_json_number(json, "host_seconds", result->host_seconds);
        opdock_json_number(json, "launch_seconds", result->launch_seconds);
    }
    opdock_json_close(json, '}');
}

void bench_report_end(struct bench_report *report) {
    show_progress(NULL);
    if (!report->json)
        return;
    opdock_json_close(&report->text, ']');
    print_json_object(&report->text);
}
