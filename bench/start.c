/* A process that opens a context and the cpu device, and exits. `python -m peers.start` times it.
 */
#include <opdock/opdock.h>

#include <stdio.h>

int main(void) {
    opdock_context *context = NULL;
    opdock_device *device = NULL;
    const bool opened = opdock_open(NULL, &context) == OPDOCK_OK &&
                        opdock_device_open(context, "cpu", &device) == OPDOCK_OK;
    if (!opened)
        fprintf(stderr, "%s\n", opdock_last_error());
    opdock_close(context);
    return !opened;
}
