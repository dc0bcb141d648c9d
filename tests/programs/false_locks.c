/* Preloaded, makes files seem to be on NFS, and their locks to be LOCKS: "working", "absent", or "local" to each
 * process, where every call succeeds and excludes nobody. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

int fcntl(int descriptor, int command, ...) {
    va_list rest;
    va_start(rest, command);
    struct flock *lock = va_arg(rest, struct flock *);
    va_end(rest);
    const char *locks = getenv("LOCKS");
    if ((command != F_OFD_GETLK && command != F_OFD_SETLK && command != F_OFD_SETLKW) || !strcmp(locks, "working"))
        return syscall(SYS_fcntl, descriptor, command, lock);
    if (!strcmp(locks, "absent")) return errno = ENOSYS, -1;
    if (command == F_OFD_GETLK) lock->l_type = F_UNLCK;
    return 0;
}

int fstatfs(int descriptor, struct statfs *system) {
    int result = syscall(SYS_fstatfs, descriptor, system);
    system->f_type = 0x6969;
    return result;
}
