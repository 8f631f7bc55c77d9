/* Makes a local folder behave like a network mount, for programs started with this in LD_PRELOAD.
 *
 * Every call that names a path under MOUNT_INPUT or MOUNT_OUTPUT first sleeps for
 * MOUNT_MICROSECONDS, as it would wait for a server. Calls on an open file are not slowed, and
 * bandwidth is not limited.
 * It needs Linux, and glibc 2.33 or later. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char *input, *output;
static struct timespec round_trip;

__attribute__((constructor)) static void read_settings(void) {
    const char *delay = getenv("MOUNT_MICROSECONDS");
    long microseconds = delay ? atol(delay) : 0;
    round_trip = (struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000};
    input = getenv("MOUNT_INPUT");
    output = getenv("MOUNT_OUTPUT");
}

static int is_under(const char *path, const char *folder) {
    return path && folder && !strncmp(path, folder, strlen(folder));
}

/* On x86-64 and ARM64 Linux these all take a path and at most two more words, in registers. */
typedef long (*path_call)(const char *, long, long);

#define ON_THE_MOUNT(function)                                            \
    long slow_##function(const char *, long, long) __asm__(#function);    \
    long slow_##function(const char *path, long second, long third) {     \
        static path_call real;                                            \
        if (!real) real = (path_call)dlsym(RTLD_NEXT, #function);         \
        if (is_under(path, input) || is_under(path, output))              \
            nanosleep(&round_trip, NULL);                                 \
        return real(path, second, third);                                 \
    }

ON_THE_MOUNT(open) ON_THE_MOUNT(open64) ON_THE_MOUNT(fopen) ON_THE_MOUNT(fopen64)
ON_THE_MOUNT(stat) ON_THE_MOUNT(stat64) ON_THE_MOUNT(lstat) ON_THE_MOUNT(lstat64)
ON_THE_MOUNT(access) ON_THE_MOUNT(opendir) ON_THE_MOUNT(mkdir) ON_THE_MOUNT(rmdir)
ON_THE_MOUNT(rename) ON_THE_MOUNT(link) ON_THE_MOUNT(unlink)
