/* Prints what a kernel shows, one fact to a line: a section, a subject, a tab, and the answer.
 * The same static program runs on a real kernel and on a fake machine. Arguments: SECTION=FOLDER... */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *section;
static size_t root_length;

static void print_escaped(const char *data, long size) {
    for (long i = 0; i < size; i++)
        printf(data[i] == '\n' ? "\\n" : data[i] < ' ' || data[i] > '~' ? "\\x%02x" : "%c", data[i] & 0xff);
    putchar('\n');
}

static void print_result(const char *subject, long result) {
    printf("calls %s\t%s\n", subject, result < 0 ? strerrorname_np(errno) : "ok");
}

static int print_entry(const char *path, const struct stat *status, int kind, struct FTW *unused) {
    char data[4096];
    const char *name = path + root_length;
    long size = 0;
    printf("%s .%s mode\t%o\n", section, name, status->st_mode);
    if (kind == FTW_SL) {
        size = readlink(path, data, sizeof data);
    } else if (kind == FTW_F && status->st_mode & 0444) {
        int file = open(path, O_RDONLY);
        size = file < 0 ? -1 : read(file, data, sizeof data);
        if (size < 0)
            size = sprintf(data, "%s", strerrorname_np(errno));
        close(file);
    } else {
        return 0;
    }
    printf("%s .%s content\t", section, name);
    print_escaped(data, size);
    return 0;
}

static void print_folder(const char *name, const char *folder) {
    char *path = realpath(folder, NULL);
    if (path) {
        section = name, root_length = strlen(path);
        nftw(path, print_entry, 16, FTW_PHYS);
    }
}

static void print_calls(void) {
    char subject[64];
    int kfd = open("/dev/kfd", O_RDWR);
    print_result("open", kfd);
    if (kfd < 0)
        return;
    print_result("read", read(kfd, subject, 1));
    print_result("write", write(kfd, subject, 1));
    print_result("lseek", lseek(kfd, 0, SEEK_SET));
    struct pollfd watched = {kfd, POLLIN | POLLOUT, 0};
    poll(&watched, 1, 0);
    printf("calls poll\t%x\n", watched.revents);
    sprintf(subject, "/sys/class/kfd/kfd/proc/%d", getpid());
    print_folder("kfd process", subject);
    for (int number = 0; number < 0x30; number++) {
        unsigned argument[128] = {0};
        sprintf(subject, "ioctl 0x%02x", number);
        print_result(subject, ioctl(kfd, _IOWR('K', number, argument), argument));
        if (number == 1)
            printf("calls version\t%u.%u\n", argument[0], argument[1]);
    }
    struct { void *table; unsigned room, padding; } apertures = {(char[4096]){0}, 64, 0};
    print_result("apertures with room for 64", ioctl(kfd, _IOWR('K', 0x14, apertures), &apertures));
    apertures.room = 2;
    print_result("apertures with room for each node", ioctl(kfd, _IOWR('K', 0x14, apertures), &apertures));
    int xnack = -1;
    print_result("xnack query", ioctl(kfd, _IOWR('K', 0x21, int), &xnack));
    printf("calls xnack\t%d\n", xnack);
    print_result("version with no argument", ioctl(kfd, _IOR('K', 1, long), NULL));
    print_result("version with another letter", ioctl(kfd, _IOR('X', 1, long), subject));
}

static void print_log(void) {
    char record[8192];
    int log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK), count = 0;
    for (long size; (size = read(log, record, sizeof record - 1)) > 0;) {
        record[size] = 0;
        char *text = strtok(strchr(record, ';') + 1, "\n");
        if (text && (strstr(text, "amdgpu") || strstr(text, "kfd") || strstr(text, "CRAT")))
            printf("log %s\tline %d, level %d\n", text, ++count, atoi(record));
    }
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) {
        char *name = strtok(arguments[i], "=");
        print_folder(name, strtok(NULL, ""));
    }
    print_calls();
    print_log();
    return 0;
}
