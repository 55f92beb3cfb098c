/* Finds how many cores the process may use, from its affinity and its cgroups' CPU quotas. */
#include "threads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Reads the main thread's affinity, since a host may pin each other thread to one core. OpenMP may
 * pin the main thread too, so its places are added. */
void cores_allowed(cpu_set_t *cores) {
    if (sched_getaffinity(getpid(), sizeof *cores, cores) != 0)
        /* The machine has more cores than a cpu_set_t holds. */
        memset(cores, 0xff, sizeof *cores);
    openmp_add_places(cores);
}

/* Returns the file's first or second number. The result is not positive if there is none, as for
 * "max". */
static long long read_number(const char *folder, const char *name, int position) {
    char *path = NULL;
    if (asprintf(&path, "%s/%s", folder, name) < 0)
        return 0;
    FILE *file = fopen(path, "re");
    free(path);
    if (!file)
        return 0;
    char line[64];
    char *rest = fgets(line, sizeof line, file);
    fclose(file);
    long long number = 0;
    for (int i = 0; rest && i <= position; i++)
        number = strtoll(rest, &rest, 10);
    return number;
}

/* Returns the smallest quota of a cgroup and its ancestors. A container mounts its own cgroup as
 * the root, so the folders of the lower levels may be missing. */
static int64_t min_quota(const char *root, const char *group, bool version_2) {
    const char *mount = version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    int64_t cores = INT32_MAX;
    char *folder = NULL;
    if (asprintf(&folder, "%s%s%s/", root, mount, group) < 0)
        return cores;
    for (char *slash; (slash = strrchr(folder + strlen(root) + strlen(mount), '/'));) {
        *slash = '\0';
        const long long quota = read_number(folder, version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
        if (quota <= 0)
            continue;
        const long long period = version_2 ? read_number(folder, "cpu.max", 1)
                                           : read_number(folder, "cpu.cfs_period_us", 0);
        if (period > 0)
            cores = least_of(cores, quota < period ? 1 : quota / period);
    }
    free(folder);
    return cores;
}

static bool lists_cpu(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

int32_t cores_in_quota(const char *root) {
    int64_t cores = INT32_MAX;
    char *line = NULL;
    if (asprintf(&line, "%s/proc/self/cgroup", root) < 0)
        return INT32_MAX;
    FILE *file = fopen(line, "re");
    size_t capacity = strlen(line) + 1;
    while (file && getline(&line, &capacity, file) > 0) { /* number:controllers:group */
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        const bool version_2 = group && !*controllers;
        if (version_2 || (group && lists_cpu(controllers)))
            cores = least_of(cores, min_quota(root, group, version_2));
    }
    if (file)
        fclose(file);
    free(line);
    return (int32_t)cores;
}
