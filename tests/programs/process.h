/* What /proc says about this process. */
#ifndef PROCESS_H
#define PROCESS_H

#include "check.h"

#include <dirent.h>

/* A number from a file of `Name: number` lines, such as status or smaps_rollup. */
static inline long long field_of(const char *path, const char *name, int base) {
    FILE *file = fopen(path, "r");
    CHECK(file);
    for (char line[256]; fgets(line, sizeof line, file);)
        if (!strncmp(line, name, strlen(name))) {
            fclose(file);
            return strtoull(line + strlen(name), NULL, base);
        }
    FAIL("%s has no %s", path, name);
}

/* How many of this process's descriptors have a target that contains `text`. */
static inline int descriptors_like(const char *text) {
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        char target[512] = "";
        count += readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0 && strstr(target, text);
    }
    closedir(folder);
    return count;
}

#endif
