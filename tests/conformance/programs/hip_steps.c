/* Takes one step for each line of standard input, and prints its result. A step is a word and a number. */
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *buffer;
static size_t size;

static hipError_t launch(unsigned blocks) {
    static hipFunction_t kernel;
    if (!kernel) {
        const char *source = "extern \"C\" __global__ void set_to_seven(char *p) { p[threadIdx.x] = 7; }";
        hiprtcProgram program;
        hipModule_t module;
        size_t length;
        if (hiprtcCreateProgram(&program, source, "seven.hip", 0, NULL, NULL) ||
            hiprtcCompileProgram(program, 0, NULL) || hiprtcGetCodeSize(program, &length))
            return hipErrorInvalidSource;
        char *code = malloc(length);
        if (hiprtcGetCode(program, code) || hipModuleLoadData(&module, code) ||
            hipModuleGetFunction(&kernel, module, "set_to_seven"))
            return hipErrorInvalidImage;
    }
    void *arguments[] = {&buffer};
    return hipModuleLaunchKernel(kernel, blocks, 3, 1, 64, 2, 1, 0, NULL, arguments, NULL);
}

static hipError_t expect(char wanted) {
    char first = ~wanted, final = ~wanted;
    hipError_t error = hipMemcpy(&first, buffer, 1, hipMemcpyDeviceToHost);
    if (!error) error = hipMemcpy(&final, (char *)buffer + size - 1, 1, hipMemcpyDeviceToHost);
    return error ? error : first == wanted && final == wanted ? hipSuccess : hipErrorAssert;
}

static hipError_t step(const char *word, size_t number) {
    if (!strcmp(word, "device")) return hipSetDevice(number);
    if (!strcmp(word, "allocate")) return hipMalloc(&buffer, size = number);
    if (!strcmp(word, "free")) return hipFree(buffer);
    if (!strcmp(word, "fill")) return hipMemsetAsync(buffer, number, size, NULL);
    if (!strcmp(word, "expect")) return expect(number);
    if (!strcmp(word, "launch")) return launch(number);
    if (!strcmp(word, "query")) return hipStreamQuery(NULL);
    if (!strcmp(word, "wait")) return hipDeviceSynchronize();
    return hipErrorNotSupported;
}

int main(void) {
    char word[16];
    size_t number;
    setlinebuf(stdout);
    while (scanf("%15s %zu", word, &number) == 2)
        puts(hipGetErrorName(step(word, number)));
    return 0;
}
