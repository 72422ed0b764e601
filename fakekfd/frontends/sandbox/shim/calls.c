// The calls that the shim can answer.
//
// An open fake file is a nameless file that holds its text or listing, so the kernel keeps its position. Its modification
// time names its node, and its name tells the supervisor what it needs to take the file over (adoption.py).
#include "shim.h"

#include <linux/openat2.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SMALLEST_PAGE = 4096, LONGEST_PATH = 4096, LONGEST_NAME = 249, SPARE_FDS = 32, VERDICTS = 256 };
// A backing file's mode. These match adoption.py.
enum { FRESH = 0777, SOUGHT = 0707, ADOPTED = 0666 };
enum { SHARED = 0 };  // a directory that may hold fake entries too. The host opens and describes it.
#define STAMP (0x666BL << 32)  // and the generation: the seconds of that time

// The kernel tries each page first, so that a bad pointer gets EFAULT from the real call and no crash.
static bool is_path(const char *path) {
    for (const char *at = path; at - path < LONGEST_PATH; at++) {
        long word = (long)at & ~7L;
        if ((at == path || (long)at % SMALLEST_PAGE == 0) && PASS(rt_sigprocmask, -1, word, 0, 8) != -EINVAL)
            return false;
        if (!*at) return true;
    }
    return false;
}

static bool begin(struct view *view, const char *path) { return open_view(view) && path && is_path(path); }

static long give(const struct view *view, void *out, const void *data, size_t length) {
    if (length < 4 || !out || !is_intact(view)) return UNKNOWN;
    for (size_t at = 0; at < length; at += SMALLEST_PAGE - ((size_t)out + at) % SMALLEST_PAGE)
        if (PASS(getcpu, (char *)out + (at + 4 < length ? at : length - 4), 0)) return UNKNOWN;
    memcpy(out, data, length);
    return is_intact(view) ? (long)length : UNKNOWN;
}

static char *prepend_number(char *end, uint64_t number, unsigned base) {
    do *--end = "0123456789abcdef"[number % base];
    while (number /= base);
    return end;
}

static char *prepend(char *end, const char *text, size_t length) { return memcpy(end - length, text, length); }
#define PREPEND(end, text) prepend(end, text, sizeof text - 1)

// What an open file is: a node's offset, ON_HOST or UNKNOWN. Only the supervisor can tell its pipes from others.
static long recognise(const struct view *view, const struct stat *status) {
    const uint64_t *devices = view->table->backing_devices;
    if (status->st_dev == devices[1] || S_ISFIFO(status->st_mode)) return UNKNOWN;
    if (status->st_dev != devices[0]) return ON_HOST;
    uint32_t offset = (uint32_t)status->st_mtim.tv_nsec;
    return status->st_mtim.tv_sec == (STAMP | view->generation) && node_at(view, offset) ? offset : UNKNOWN;
}

static long identify(const struct view *view, int fd, struct stat *status) {
    return PASS(newfstatat, fd, "", status, AT_EMPTY_PATH) ? UNKNOWN : recognise(view, status);
}

// For a file whose position is still the kernel's.
static const struct node *cached_file(struct view *view, int fd, struct stat *status) {
    long found = fd >= FIRST_FD && fd < END_FD && open_view(view) ? identify(view, fd, status) : UNKNOWN;
    return found > ON_HOST && (status->st_mode & 0777) != ADOPTED ? node_at(view, (uint32_t)found) : NULL;
}

// Directories that are ON_HOST. Asking /proc is slow, so each is remembered until it is renamed.
static uint64_t verdicts[VERDICTS];
#define VERDICT(key) verdicts[((key) >> 32) % VERDICTS]

static uint64_t key_of(const struct view *view, const struct stat *status) {
    uint64_t key = view->generation, parts[] = {status->st_dev, status->st_ino, (uint64_t)status->st_ctim.tv_sec,
                                                (uint64_t)status->st_ctim.tv_nsec};
    for (size_t at = 0; at < 4; at++) key = (key ^ key >> 29 ^ parts[at]) * 0x9E3779B97F4A7C15;
    return key;
}

static void remember(uint64_t key) { __atomic_store_n(&VERDICT(key), key, __ATOMIC_RELAXED); }

// Where an open or working directory is.
static long locate_directory(const struct view *view, int fd) {
    struct stat status;
    long found = identify(view, fd, &status);
    if (found != ON_HOST) return found;
    if (!S_ISDIR(status.st_mode)) return UNKNOWN;
    uint64_t key = key_of(view, &status);
    if (LOAD(VERDICT(key)) == key) return ON_HOST;
    char name[40], path[512], *start = name + sizeof name;
    *--start = 0;
    start = fd == AT_FDCWD ? PREPEND(start, "cwd") : PREPEND(prepend_number(start, (unsigned)fd, 10), "fd/");
    long length = PASS(readlinkat, AT_FDCWD, PREPEND(start, "/proc/thread-self/"), path, sizeof path - 1);
    if (length <= 0 || *path != '/') return UNKNOWN;
    path[length] = 0;
    found = walk(view, 0, path, false);
    if (found == ON_HOST && is_intact(view)) remember(key);
    const struct node *node = found > ON_HOST ? node_at(view, (uint32_t)found) : NULL;
    return found == ON_HOST || (node && node->kind == OVERLAY) ? found : UNKNOWN;
}

static bool has_dot_dot(const char *path) {
    for (const char *at = path; *at; at++)
        if ((at == path || at[-1] == '/') && at[0] == '.' && at[1] == '.' && (!at[2] || at[2] == '/')) return true;
    return false;
}

static bool is_one_name(const char *path) {
    while (*path && *path != '/') path++;
    return !*path;
}

// What openat gives, unless the path has a link, which could lead back into the machine.
static long open_without_links(int directory, const char *path, int flags) {
    struct open_how how = {(unsigned)flags, 0, RESOLVE_NO_SYMLINKS};
    long fd = PASS(openat2, directory, path, &how, sizeof how);
    return fd >= 0 || fd == -ENOENT || fd == -ENOTDIR ? fd : UNKNOWN;
}

// Whether the host's walk stays on the host. With `for_open` it must also end at a file whose open cannot block.
static bool stays_on_host(int directory, const char *path, bool follow, bool for_open) {
    if (is_one_name(path) && !follow && !for_open) return true;
    struct stat status;
    long fd = open_without_links(directory, path, O_PATH | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW));
    if (fd < 0) return fd != UNKNOWN;
    bool stays = !for_open || (!PASS(fstat, fd, &status) && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)));
    PASS(close, fd);
    return stays;
}

// A fake node's offset, UNKNOWN, or where a path leads if the host has no link on it: ON_HOST or SHARED.
static long locate_by_names(struct view *view, int directory, const char *path, bool follow) {
    long found = *path == '/' ? 0 : locate_directory(view, directory);
    if (found == ON_HOST && is_same(path, "..", 3)) return is_intact(view) ? SHARED : UNKNOWN;
    if (found != ON_HOST && found != UNKNOWN) found = walk(view, (uint32_t)found, path, follow);
    const struct node *node = found > ON_HOST ? node_at(view, (uint32_t)found) : NULL;
    if (node && node->kind != OVERLAY) return found;
    if (!(node || found == ON_HOST) || !is_intact(view) || has_dot_dot(path)) return UNKNOWN;
    return node ? SHARED : ON_HOST;
}

static bool is_hosts(long found) { return found == ON_HOST || found == SHARED; }

// A fake node's offset, ON_HOST or UNKNOWN.
static long locate(struct view *view, int directory, const char *path, int flags) {
    struct stat status;
    if (!*path) return flags & AT_EMPTY_PATH && directory >= 0 ? identify(view, directory, &status) : UNKNOWN;
    bool follow = !(flags & AT_SYMLINK_NOFOLLOW);
    long found = locate_by_names(view, directory, path, follow);
    if (!is_hosts(found)) return found;
    return stays_on_host(directory, path, follow, false) ? ON_HOST : UNKNOWN;
}

static long open_on_host(const struct view *view, int directory, const char *path, int flags, long found) {
    if (!(flags & O_DIRECTORY))
        return stays_on_host(directory, path, !(flags & O_NOFOLLOW), true) ? PASS(openat, directory, path, flags) : UNKNOWN;
    struct stat status;
    long fd = open_without_links(directory, path, flags);
    if (fd >= 0 && found == ON_HOST && !PASS(fstat, fd, &status)) remember(key_of(view, &status));
    return fd;
}

// Above END_FD the supervisor puts descriptors, replacing what is there. So threads must never race up to it.
static long copy_into_range(long fd, bool close_on_exec, int lowest) {
    if (lowest > END_FD - SPARE_FDS || PASS(fcntl, END_FD - SPARE_FDS, F_GETFD) != -EBADF) return UNKNOWN;
    long copy = PASS(fcntl, fd, close_on_exec ? F_DUPFD_CLOEXEC : F_DUPFD, lowest > FIRST_FD ? lowest : FIRST_FD);
    return copy < 0 ? UNKNOWN : copy;
}

static long new_backing_file(const struct view *view, uint32_t offset, const struct node *node, int flags) {
    char name[LONGEST_NAME + 1], *start = name + LONGEST_NAME;
    *start = 0;
    uint64_t fields[] = {(unsigned)flags, node->mode, view->table->shape, view->generation,
                         __atomic_add_fetch(&view->table->serial, 1, __ATOMIC_RELAXED)};
    if (!(start = prepend_path(view, offset, name + 64, start))) return UNKNOWN;  // 64 bytes hold the fields
    for (size_t at = 0; at < 5; at++) start = prepend_number(PREPEND(start, ":"), fields[at], 16);
    return PASS(memfd_create, PREPEND(start, "fakekfd:"), MFD_CLOEXEC);
}

long answer_open(int directory, const char *path, int flags) {
    struct view view;
    if (flags & ~(O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOFOLLOW | O_DIRECTORY)) return UNKNOWN;
    if (!begin(&view, path) || !*path) return UNKNOWN;
    long found = locate_by_names(&view, directory, path, !(flags & O_NOFOLLOW));
    if (is_hosts(found)) return open_on_host(&view, directory, path, flags, found);
    const struct node *node = found == UNKNOWN ? NULL : node_at(&view, (uint32_t)found);
    uint32_t length;
    const char *text = node ? data_of(&view, node, &length) : NULL;
    if (!text || (node->kind != DIRECTORY && (node->kind != REGULAR || flags & O_DIRECTORY))) return UNKNOWN;
    long low = new_backing_file(&view, (uint32_t)found, node, flags), fd = UNKNOWN;
    if (low < 0) return UNKNOWN;
    struct timespec times[] = {{0, UTIME_OMIT}, {STAMP | view.generation, found}};
    // Whoever has closed a standard stream counts on getting its number.
    if (low > STDERR_FILENO && low < FIRST_FD && PASS(pwrite64, low, text, length, 0) == length &&
        !PASS(utimensat, low, NULL, times) && is_intact(&view))
        fd = copy_into_range(low, flags & O_CLOEXEC, 0);
    PASS(close, low);
    return fd;
}

static bool describe(const struct view *view, long found, struct stat *status) {
    const struct node *node = found > ON_HOST ? node_at(view, (uint32_t)found) : NULL;
    if (!node || !LOAD(node->links)) return false;
    *status = view->table->status;
    status->st_ino = node->inode, status->st_mode = node->mode;
    status->st_nlink = node->links, status->st_size = node->size;
    return true;
}

// `status` is that of a device's backing file, and becomes the device's.
static bool describe_device(const struct view *view, struct stat *status) {
    const struct node *node = node_at(view, (uint32_t)LOAD(view->table->devices));
    if (!node || status->st_dev != view->table->backing_devices[0]) return false;
    node = node_at(view, child(view, node, (const char *)&status->st_ino, sizeof status->st_ino));
    uint32_t length;
    const char *data = node ? data_of(view, node, &length) : NULL;
    return data && memcpy(status, data, sizeof *status);
}

// The kernel writes to `out` first, which shows that the shim can too.
long answer_fstat(int fd, struct stat *out) {
    struct view view;
    if (fd < 0 || !open_view(&view) || PASS(newfstatat, fd, "", out, AT_EMPTY_PATH)) return UNKNOWN;
    long found = recognise(&view, out);
    if (found == ON_HOST) return 0;
    return (describe(&view, found, out) || describe_device(&view, out)) && is_intact(&view) ? 0 : UNKNOWN;
}

long answer_stat(int directory, const char *path, struct stat *out, int flags) {
    struct view view;
    struct stat status;
    if (flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) || !begin(&view, path)) return UNKNOWN;
    if (flags & AT_EMPTY_PATH && !*path) return answer_fstat(directory, out);
    long found = locate(&view, directory, path, flags);
    if (found == ON_HOST) return PASS(newfstatat, directory, path, out, flags);
    return describe(&view, found, &status) && give(&view, out, &status, sizeof status) > 0 ? 0 : UNKNOWN;
}

long answer_statx(int directory, const char *path, int flags, unsigned mask, void *out) {
    struct view view;
    if (!begin(&view, path) || locate(&view, directory, path, flags) != ON_HOST) return UNKNOWN;
    return PASS(statx, directory, path, flags, mask, out);
}

long answer_access(int directory, const char *path, int wanted, int flags) {
    struct view view;
    long found = flags & ~AT_EACCESS || !begin(&view, path) ? UNKNOWN : locate(&view, directory, path, 0);
    if (found == ON_HOST) {
        long result = PASS(faccessat2, directory, path, wanted, flags);
        return result == -ENOSYS || result == -EPERM ? UNKNOWN : result;  // libc has ways around both
    }
    const struct node *node = found > ON_HOST ? node_at(&view, (uint32_t)found) : NULL;
    return node && !(wanted & ~(node->mode & S_IRWXO)) && is_intact(&view) ? 0 : UNKNOWN;
}

long answer_readlink(int directory, const char *path, char *out, size_t room) {
    struct view view;
    long found = begin(&view, path) ? locate(&view, directory, path, AT_SYMLINK_NOFOLLOW) : UNKNOWN;
    if (found <= ON_HOST) return found == ON_HOST ? PASS(readlinkat, directory, path, out, room) : UNKNOWN;
    const struct node *node = node_at(&view, (uint32_t)found);
    if (!node || (int)room <= 0) return UNKNOWN;
    if (node->kind != LINK) return is_intact(&view) ? -EINVAL : UNKNOWN;
    uint32_t length;
    const char *target = data_of(&view, node, &length);
    return target ? give(&view, out, target, length < (unsigned)room ? length : (unsigned)room) : UNKNOWN;
}

long answer_statfs(int fd, void *out) {
    struct view view;
    struct stat status;
    return open_view(&view) && identify(&view, fd, &status) == ON_HOST ? PASS(fstatfs, fd, out) : UNKNOWN;
}

long answer_read(int fd, void *out, size_t room) {
    struct view view;
    struct stat status;
    const struct node *node = cached_file(&view, fd, &status);
    return node && node->kind == REGULAR && is_intact(&view) ? PASS(read, fd, out, room) : UNKNOWN;
}

long answer_list(int fd, char *out, size_t room) {
    struct view view;
    struct stat status;
    const struct node *node = cached_file(&view, fd, &status);
    if (!node) return open_view(&view) && locate_directory(&view, fd) == ON_HOST ? PASS(getdents64, fd, out, room) : UNKNOWN;
    uint32_t length, start = 0, end = 0;
    const char *records = node->kind == DIRECTORY ? data_of(&view, node, &length) : NULL;
    long position = PASS(lseek, fd, 0, SEEK_CUR), count = 0;
    if (!records || position < 0) return UNKNOWN;
    for (uint16_t size; end < length; end += size, count++) {
        memcpy(&size, records + end + 16, sizeof size);  // d_reclen
        if (count < position) start = end + size;
        if (!size || end + size - start > room) break;
    }
    if (start == end) return end == length && is_intact(&view) ? 0 : UNKNOWN;
    long given = give(&view, out, records + start, end - start);
    if (given >= 0) PASS(lseek, fd, count, SEEK_SET);
    return given;
}

// generic_file_llseek, for a file of the size that stat gives.
long answer_seek(int fd, long offset, int whence) {
    struct view view;
    struct stat status;
    const struct node *node = cached_file(&view, fd, &status);
    if (!node) return UNKNOWN;
    if (node->kind == DIRECTORY) return whence == SEEK_SET && is_intact(&view) ? PASS(lseek, fd, offset, whence) : UNKNOWN;
    long size = node->size, position = PASS(lseek, fd, 0, SEEK_CUR), wanted = -1;
    if (whence == SEEK_SET) wanted = offset;
    if (whence == SEEK_CUR && __builtin_add_overflow(position, offset, &wanted)) return UNKNOWN;
    if (whence == SEEK_HOLE && offset >= 0 && offset < size) wanted = size;
    if (wanted < 0 || !is_intact(&view)) return UNKNOWN;
    if (wanted == position) return position;
    // The supervisor takes a position to mean that the file has been read, and SOUGHT that its text is spent.
    return position && !PASS(fchmod, fd, SOUGHT) ? PASS(lseek, fd, wanted, SEEK_SET) : UNKNOWN;
}

long answer_copy(int fd, int command, int lowest) {
    bool copies = (command == F_DUPFD || command == F_DUPFD_CLOEXEC) && lowest >= 0;
    return copies && is_cached_file(fd) ? copy_into_range(fd, command == F_DUPFD_CLOEXEC, lowest) : UNKNOWN;
}

bool is_cached_file(int fd) {
    struct view view;
    struct stat status;
    return cached_file(&view, fd, &status);
}
