// Preloaded into a node, this holds its syncs back for as long as a file says so.
//
// LMDB makes a commit durable in two steps: fdatasync for the data, then a write of the root page
// through a descriptor opened with O_DSYNC. While `hold-data` or `hold-root` exists in the working
// folder, that step creates `held-data` or `held-root` and waits.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void hold(const char *order, const char *answer) {
    while (access(order, F_OK) == 0) {
        close(open(answer, O_CREAT | O_WRONLY, 0600));
        usleep(2000);
    }
}

int fdatasync(int file) {
    hold("hold-data", "held-data");
    return syscall(SYS_fdatasync, file);
}

ssize_t pwrite(int file, const void *bytes, size_t count, off_t at) {
    if (fcntl(file, F_GETFL) & O_DSYNC) {
        hold("hold-root", "held-root");
    }
    return syscall(SYS_pwrite64, file, bytes, count, at);
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t at) {
    return pwrite(file, bytes, count, at);
}
