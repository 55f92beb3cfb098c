/* Opens a context and the cpu device, prints its peak memory in KiB, and exits.
 * `python -m peers.start` times it. */
#include <opdock/opdock.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* getrusage would not do, since its figure includes the process that forked this one. */
static void print_peak(void) {
    static const char key[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "re");
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, key, strlen(key)) == 0)
            printf("%ld\n", strtol(line + strlen(key), NULL, 10));
    if (status)
        fclose(status);
}

int main(void) {
    opdock_context *context = NULL;
    opdock_device *device = NULL;
    const bool opened = opdock_open(NULL, &context) == OPDOCK_OK &&
                        opdock_device_open(context, "cpu", &device) == OPDOCK_OK;
    if (opened)
        print_peak();
    else
        fprintf(stderr, "%s\n", opdock_last_error());
    opdock_close(context);
    return !opened;
}
