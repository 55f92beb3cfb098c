/* Checks a plugin's library against the config's `sha256`. The sum comes from OpenSSL's libcrypto,
 * which is loaded only here, so that nothing else depends on it. */
#include "plugin/plugin.h"

#include <opdock/sdk/text.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>

static opdock_status compute(const char *path, int descriptor, size_t size, char *digits) {
    void *libcrypto = dlopen("libcrypto.so.3", RTLD_NOW | RTLD_LOCAL);
    void *symbol = libcrypto ? dlsym(libcrypto, "SHA256") : NULL;
    if (!symbol)
        return FAIL(OPDOCK_ERROR_PLUGIN, "%s: checking its sha256 needs OpenSSL 3's libcrypto: %s",
                    path, dlerror());
    unsigned char *(*sha256)(const void *bytes, size_t count, unsigned char *sum) = NULL;
    memcpy(&sha256, &symbol, sizeof symbol);
    void *bytes = mmap(NULL, size + 1, PROT_READ, MAP_PRIVATE, descriptor, 0); /* never empty */
    if (bytes == MAP_FAILED)
        return fail_errno(OPDOCK_ERROR_PLUGIN, path);
    unsigned char sum[SHA256_DIGITS / 2];
    const bool computed = sha256(bytes, size, sum) != NULL;
    munmap(bytes, size + 1);
    if (!computed)
        return FAIL(OPDOCK_ERROR_PLUGIN, "%s: libcrypto could not compute its sha256", path);
    for (size_t i = 0; i < sizeof sum; i++)
        snprintf(digits + 2 * i, 3, "%02x", sum[i]);
    return OPDOCK_OK;
}

static bool entry_applies(const struct config *config, size_t index, const struct plugin *plugin) {
    const struct selector entry = selector_parse(config->pinned.items[index]->text);
    return selects_plugin(&entry, plugin);
}

bool checksum_is_given(const struct config *config, const struct plugin *plugin) {
    bool given = false;
    for (size_t i = 0; i < config->pinned.count; i++)
        given |= entry_applies(config, i, plugin);
    return given;
}

opdock_status checksum_verify(const struct config *config, const struct plugin *plugin,
                              int descriptor, size_t size) {
    char found[SHA256_DIGITS + 1];
    TRY(compute(plugin->library, descriptor, size, found));
    const char *where = NULL;
    opdock_text wanted = {0};
    bool matched = false;
    for (size_t i = 0; i < config->pinned.count; i++) {
        for (size_t s = 0; s < config->sums[i].count && entry_applies(config, i, plugin); s++) {
            const struct node *sum = config->sums[i].items[s];
            matched |= strcasecmp(sum->text, found) == 0;
            opdock_text_add(&wanted, "%s%s", where ? " or " : "", sum->text);
            where = where ? where : sum->where;
        }
    }
    opdock_status status = OPDOCK_OK;
    if (!matched && wanted.failed)
        status = OUT_OF_MEMORY();
    else if (!matched)
        status = FAIL(OPDOCK_ERROR_PLUGIN, "%s: its sha256 is %s, and %s wants %s", plugin->library,
                      found, where, wanted.bytes);
    free(wanted.bytes);
    return status;
}
