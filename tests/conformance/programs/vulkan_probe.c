/* Uses one Vulkan device: vulkan_probe DEVICE STEP...
 *   copy BYTES  fills a buffer in VRAM, copies it to the host, and counts the wrong words
 *   hold MIB    allocates VRAM, and keeps it
 *   event       submits work that waits for the host, and releases it afterwards
 *   pause       waits for a line on standard input
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#define CHECK(call) check(call, #call)
#define PATTERN 0x600df00du
#define SECOND 1000000000ull

static VkPhysicalDevice gpu;
static VkDevice device;
static VkQueue queue;
static VkCommandPool pool;

static void check(VkResult result, const char *call) {
    if (result == VK_SUCCESS) return;
    printf("%.*s: %d\n", (int)strcspn(call, "("), call, result);
    exit(1);
}

static VkDeviceMemory allocate(VkDeviceSize size, VkMemoryPropertyFlags wanted) {
    VkPhysicalDeviceMemoryProperties types;
    vkGetPhysicalDeviceMemoryProperties(gpu, &types);
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = size};
    while ((types.memoryTypes[info.memoryTypeIndex].propertyFlags & wanted) != wanted) info.memoryTypeIndex++;
    VkDeviceMemory memory;
    CHECK(vkAllocateMemory(device, &info, NULL, &memory));
    return memory;
}

static VkBuffer buffer_on(VkDeviceMemory memory, VkDeviceSize size) {
    VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = size,
                               .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    VkBuffer buffer;
    CHECK(vkCreateBuffer(device, &info, NULL, &buffer));
    CHECK(vkBindBufferMemory(device, buffer, memory, 0));
    return buffer;
}

static VkCommandBuffer begin(void) {
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool,
                                        .commandBufferCount = 1};
    VkCommandBuffer commands;
    CHECK(vkAllocateCommandBuffers(device, &info, &commands));
    CHECK(vkBeginCommandBuffer(commands, &(VkCommandBufferBeginInfo){VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO}));
    return commands;
}

static VkFence submit(VkCommandBuffer commands) {
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    VkFence fence;
    CHECK(vkEndCommandBuffer(commands));
    CHECK(vkCreateFence(device, &(VkFenceCreateInfo){VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, NULL, &fence));
    CHECK(vkQueueSubmit(queue, 1, &info, fence));
    return fence;
}

static void copy(VkDeviceSize size) {
    VkDeviceMemory host = allocate(size, VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    VkBuffer source = buffer_on(allocate(size, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT), size);
    VkMemoryBarrier written = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                               .dstAccessMask = VK_ACCESS_TRANSFER_READ_BIT};
    VkPipelineStageFlags stage = VK_PIPELINE_STAGE_TRANSFER_BIT;
    VkCommandBuffer commands = begin();
    vkCmdFillBuffer(commands, source, 0, size, PATTERN);
    vkCmdPipelineBarrier(commands, stage, stage, 0, 1, &written, 0, NULL, 0, NULL);
    vkCmdCopyBuffer(commands, source, buffer_on(host, size), 1, &(VkBufferCopy){.size = size});
    VkFence fence = submit(commands);
    CHECK(vkWaitForFences(device, 1, &fence, VK_TRUE, 2 * SECOND));
    uint32_t *words, wrong = 0;
    CHECK(vkMapMemory(device, host, 0, size, 0, (void **)&words));
    for (size_t index = 0; index < size / 4; index++) wrong += words[index] != PATTERN;
    printf("wrong words: %u\n", wrong);
}

static void wait_for_host(void) {
    VkEvent event;
    CHECK(vkCreateEvent(device, &(VkEventCreateInfo){VK_STRUCTURE_TYPE_EVENT_CREATE_INFO}, NULL, &event));
    VkCommandBuffer commands = begin();
    vkCmdWaitEvents(commands, 1, &event, VK_PIPELINE_STAGE_HOST_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT, 0, NULL, 0,
                    NULL, 0, NULL);
    VkFence fence = submit(commands);
    printf("before: %d\n", vkWaitForFences(device, 1, &fence, VK_TRUE, SECOND / 20));
    CHECK(vkSetEvent(device, event));
    printf("after: %d\n", vkWaitForFences(device, 1, &fence, VK_TRUE, 60 * SECOND));
}

static void open_device(uint32_t number) {
    VkInstance instance;
    VkPhysicalDevice gpus[64];
    uint32_t count = 64;
    CHECK(vkCreateInstance(&(VkInstanceCreateInfo){VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO}, NULL, &instance));
    CHECK(vkEnumeratePhysicalDevices(instance, &count, gpus));
    if (number >= count) exit(2);
    gpu = gpus[number];
    VkDeviceQueueCreateInfo queues = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                      .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queues};
    CHECK(vkCreateDevice(gpu, &info, NULL, &device));
    vkGetDeviceQueue(device, 0, 0, &queue);
    CHECK(vkCreateCommandPool(device, &(VkCommandPoolCreateInfo){VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO}, NULL,
                              &pool));
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    open_device(atoi(argv[1]));
    for (char **step = argv + 2; *step; step++) {
        if (!strcmp(*step, "copy")) copy(atoll(*++step));
        else if (!strcmp(*step, "hold")) allocate(atoll(*++step) << 20, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
        else if (!strcmp(*step, "event")) wait_for_host();
        else if (puts("paused"), getchar() == EOF) return 0;
    }
    return 0;
}
