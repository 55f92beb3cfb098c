/* Times a device's loops of bare reads and writes, for bench/peers to set beside its ops. */
#include "support.h"

struct ceiling {
    opdock_device *device;
    void *memory;
    uint64_t read, written;
    uint32_t loop;
};

/* The result lasts until the program ends. */
OPDOCK_EXPORT struct ceiling *ceiling_prepare(const char *device_name, uint64_t bytes,
                                              uint64_t written);
OPDOCK_EXPORT uint32_t ceiling_loops(const struct ceiling *ceiling);
OPDOCK_EXPORT double ceiling_seconds(struct ceiling *ceiling, uint32_t loop);

uint32_t ceiling_loops(const struct ceiling *ceiling) {
    uint32_t loops = 0;
    while (opdock_device_describe(ceiling->device)->ceilings[loops])
        loops++;
    return loops;
}

struct ceiling *ceiling_prepare(const char *device_name, uint64_t bytes, uint64_t written) {
    struct ceiling *ceiling = malloc(sizeof *ceiling);
    if (!ceiling)
        return NULL;
    *ceiling = (struct ceiling){.read = bytes, .written = written};
    opdock_context *context = NULL;
    require(opdock_open(NULL, &context));
    require(opdock_device_open(context, device_name, &ceiling->device));
    require(opdock_allocate(ceiling->device, bytes + ceiling->written, &ceiling->memory));
    if (ceiling_loops(ceiling)) /* pages that were never written would all be one page of zeros */
        require(opdock_ceiling(ceiling->device, 0, ceiling->memory, 0, bytes, NULL));
    require(opdock_synchronize(ceiling->device, NULL));
    return ceiling;
}

static opdock_status read_once(void *user, void *stream) {
    const struct ceiling *ceiling = user;
    const opdock_options options = {.size = sizeof options, .stream = stream};
    return opdock_ceiling(ceiling->device, ceiling->loop, ceiling->memory, ceiling->read,
                          ceiling->written, &options);
}

double ceiling_seconds(struct ceiling *ceiling, uint32_t loop) {
    double seconds = 0;
    ceiling->loop = loop;
    require(opdock_measure(ceiling->device, read_once, ceiling, &seconds));
    return seconds;
}
