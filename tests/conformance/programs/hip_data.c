/* Moves data on the first and last GPUs and between them, and checks every byte. Prints each part that passed.
   Its argument is the size of the largest copy. */
#include <hip/hip_runtime_api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(condition) \
    do { if (!(condition)) { printf("line %d: %s\n", __LINE__, #condition); exit(1); } } while (0)
#define HIP(call) \
    do { hipError_t e = call; if (e) { printf("line %d: %s\n", __LINE__, hipGetErrorName(e)); exit(1); } } while (0)

enum { MARGIN = 64, SMALL = 1 << 18 };
static unsigned char *noise, *seen, *expected;
static unsigned char *near, *near2, *far; /* on the first GPU, twice, and on the last */
static int last;

static void compare(const void *device, const void *wanted, size_t size) {
    memset(seen, 0xEE, size + 1);
    HIP(hipMemcpy(seen, device, size, hipMemcpyDeviceToHost));
    REQUIRE(memcmp(seen, wanted, size) == 0 && seen[size] == 0xEE);
}

static void reset(unsigned char *device, size_t size) {
    memcpy(expected, noise, size);
    HIP(hipMemcpy(device, noise, size, hipMemcpyHostToDevice));
}

static void copy_around(size_t size, size_t shift) {
    unsigned char *source = noise + 1 + size % 61 % (MARGIN - 1), guard[1] = {0x5A};
    HIP(hipMemcpy(far + shift + size, guard, 1, hipMemcpyHostToDevice));
    HIP(hipMemcpy(near, source, size, hipMemcpyHostToDevice));
    HIP(hipMemcpy(near2 + shift, near, size, hipMemcpyDeviceToDevice));
    HIP(hipMemcpyPeer(far + shift, last, near2 + shift, 0, size));
    HIP(hipDeviceSynchronize());
    compare(far + shift, source, size);
    compare(far + shift + size, guard, 1);
}

static void fills(void) {
    reset(near, SMALL);
    HIP(hipMemset(near + 3, 0xAB, 1001));
    memset(expected + 3, 0xAB, 1001);
    HIP(hipMemset(near + 5000, 0, 200001));
    memset(expected + 5000, 0, 200001);
    HIP(hipMemsetD16(near + 2002, 0x1234, 99));
    for (int i = 0; i < 99; i++) ((uint16_t *)(expected + 2002))[i] = 0x1234;
    HIP(hipMemsetD32(near + 3004, 0x01020304, 333));
    for (int i = 0; i < 333; i++) ((uint32_t *)(expected + 3004))[i] = 0x01020304;
    HIP(hipMemset2D(near + 210000, 512, 0x77, 100, 9));
    for (int row = 0; row < 9; row++) memset(expected + 210000 + 512 * row, 0x77, 100);
    compare(near, expected, SMALL);
}

static void rectangle(const unsigned char *source, hipMemcpyKind kind, size_t width, size_t pitch) {
    reset(near2, SMALL);
    HIP(hipMemcpy2D(near2 + 16, 1024, source + 32, pitch, width, 20, kind));
    for (int row = 0; row < 20; row++) memcpy(expected + 16 + 1024 * row, noise + 32 + pitch * row, width);
    compare(near2, expected, SMALL);
}

static void rectangles(unsigned char *pinned) {
    reset(near, SMALL);
    memcpy(pinned, noise, SMALL);
    rectangle(near, hipMemcpyDeviceToDevice, 160, 512);
    rectangle(near, hipMemcpyDeviceToDevice, 77, 301);
    rectangle(pinned, hipMemcpyHostToDevice, 160, 512);
    rectangle(noise, hipMemcpyHostToDevice, 77, 300);
}

static volatile int seen_by_callback = -1;
static void callback(hipStream_t stream, hipError_t status, void *pinned) {
    seen_by_callback = status ? -2 : ((unsigned char *)pinned)[SMALL - 1];
}

static volatile int gate_is_open;
static void gate(hipStream_t stream, hipError_t status, void *unused) {
    while (!gate_is_open) usleep(1000);
}

/* The second stream waits for the first, which is held up until the host has seen that. */
static void streams(unsigned char *pinned) {
    hipStream_t first, second;
    hipEvent_t start, filled;
    float milliseconds = -1;
    HIP(hipStreamCreate(&first));
    HIP(hipStreamCreate(&second));
    HIP(hipEventCreate(&start));
    HIP(hipEventCreate(&filled));
    memset(pinned, 0, SMALL);
    HIP(hipEventRecord(start, first));
    HIP(hipEventSynchronize(start));
    HIP(hipStreamAddCallback(first, gate, NULL, 0));
    HIP(hipMemsetAsync(near, 0x42, SMALL, first));
    HIP(hipEventRecord(filled, first));
    HIP(hipStreamWaitEvent(second, filled, 0));
    HIP(hipMemcpyAsync(pinned, near, SMALL, hipMemcpyDeviceToHost, second));
    HIP(hipStreamAddCallback(second, callback, pinned, 0));
    usleep(30000);
    REQUIRE(hipEventQuery(filled) == hipErrorNotReady && pinned[0] == 0);
    gate_is_open = 1;
    HIP(hipStreamSynchronize(second));
    while (seen_by_callback == -1) usleep(1000);
    REQUIRE(seen_by_callback == 0x42);
    HIP(hipEventSynchronize(filled));
    HIP(hipEventElapsedTime(&milliseconds, start, filled));
    REQUIRE(milliseconds >= 25 && milliseconds < 300000);
    HIP(hipEventDestroy(start));
    HIP(hipEventDestroy(filled));
    HIP(hipStreamDestroy(first));
    HIP(hipStreamDestroy(second));
}

/* A stream waits for a word of host memory, and then writes another. */
static void values(volatile uint32_t *pinned) {
    hipStream_t stream;
    pinned[0] = pinned[2] = pinned[3] = 0;
    HIP(hipStreamCreate(&stream));
    HIP(hipStreamWaitValue32(stream, (void *)pinned, 5, hipStreamWaitValueGte, 0xFF));
    HIP(hipStreamWriteValue32(stream, (void *)(pinned + 2), 77, 0));
    pinned[0] = 0x104;
    usleep(30000);
    REQUIRE(pinned[2] == 0);
    pinned[0] = 6;
    HIP(hipStreamSynchronize(stream));
    REQUIRE(pinned[2] == 77 && pinned[3] == 0);
    HIP(hipStreamDestroy(stream));
}

int main(int argc, char **argv) {
    size_t largest = strtoull(argv[1], NULL, 0), room = (largest > SMALL ? largest : SMALL) + 2 * MARGIN;
    unsigned char *pinned;
    uint64_t state = 1;
    setlinebuf(stdout);
    noise = malloc(room), seen = malloc(room), expected = malloc(SMALL);
    for (size_t i = 0; i < room / 8; i++) ((uint64_t *)noise)[i] = state = state * 6364136223846793005u + 1;

    HIP(hipGetDeviceCount(&last));
    printf("GPUs: %d\n", last--);
    HIP(hipSetDevice(last));
    HIP(hipMalloc((void **)&far, room));
    HIP(hipSetDevice(0));
    HIP(hipMalloc((void **)&near, room));
    HIP(hipMalloc((void **)&near2, room));
    HIP(hipHostMalloc((void **)&pinned, SMALL, 0));

    for (size_t size = 16; size < largest; size *= 16) {
        copy_around(size, 0);
        if (size < 16 << 20) copy_around(size + 3, 1);
    }
    copy_around(largest, 0);
    puts("copies");
    fills();
    puts("fills");
    rectangles(pinned);
    puts("rectangles");
    streams(pinned);
    puts("streams");
    values((uint32_t *)pinned);
    puts("values");

    HIP(hipHostFree(pinned));
    HIP(hipFree(near));
    HIP(hipFree(near2));
    HIP(hipFree(far));
    return 0;
}
