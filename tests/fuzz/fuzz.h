/* What the fuzzers share. An input names no library to load and no file to open: those steps are
 * left out, and the toy plugin is the only one that runs. */
#ifndef OPDOCK_TESTS_FUZZ_H
#define OPDOCK_TESTS_FUZZ_H

#include "context/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool holds) {
    if (!holds)
        abort();
}

/* A file in memory, which starts as all zeros and is written over each time. */
struct memory_file {
    int descriptor;
    char path[32];
};

static inline const char *file_of(struct memory_file *file, const void *data, size_t size) {
    if (!file->path[0]) {
        file->descriptor = memfd_create("input", 0);
        snprintf(file->path, sizeof file->path, "/proc/self/fd/%d", file->descriptor);
    }
    require(fchmod(file->descriptor, 0600) == 0 && ftruncate(file->descriptor, 0) == 0 &&
            pwrite(file->descriptor, data, size, 0) == (ssize_t)size);
    return file->path;
}

static inline opdock_context *context_with_toy(void) {
    static const char manifest[] =
        "{manifest: 1, name: toy, version: 1.0.0, abi: 1.0, devices: toy, library: '" TOY "'}";
    static struct memory_file file;
    opdock_context *context = NULL;
    require(context_create(&context) == OPDOCK_OK &&
            plugin_add(&context->registry, file_of(&file, manifest, strlen(manifest))) ==
                OPDOCK_OK);
    return context;
}

/* Builds routes from what was read, and describes them. */
static inline void put_to_use(opdock_context *context) {
    opdock_device *device = NULL;
    opdock_case *parsed = NULL;
    char *texts[2] = {NULL, NULL};
    if (opdock_device_open(context, "toy", &device) == OPDOCK_OK &&
        opdock_case_parse(context, "toy.probe f32[4]", &parsed) == OPDOCK_OK) {
        require(opdock_explain(device, parsed->op, parsed->args, parsed->count, NULL, texts) ==
                OPDOCK_OK);
        opdock_list(context, &texts[1]);
    }
    opdock_text_free(texts[0]);
    opdock_text_free(texts[1]);
    opdock_case_free(parsed);
}

#endif
