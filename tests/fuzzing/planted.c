/* Lists the GPUs in KFD's topology. `planted NAME` has the bug of that name, and `planted none` has none. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NODES "/sys/class/kfd/kfd/topology/nodes"
#define BUG(name) (strcmp(planted, name) == 0)

struct property {
    char key[40];
    unsigned long long value;
};

struct node {
    struct property properties[64];
    int count;
};

static const char *planted;

static unsigned long long *find(struct node *node, const char *key)
{
    for (int i = 0; i < node->count; i++)
        if (strcmp(node->properties[i].key, key) == 0)
            return &node->properties[i].value;
    return NULL;
}

static unsigned long long get(struct node *node, const char *key)
{
    unsigned long long *value = find(node, key);
    return value ? *value : 0;
}

static int read_node(const char *name, struct node *node)
{
    char path[512], line[256];
    size_t room = BUG("one-digit-path") ? sizeof NODES "/0/properties" : sizeof path;
    snprintf(path, room, NODES "/%s/properties", name);
    FILE *file = fopen(path, "r");
    if (!file)
        return 0;
    for (node->count = 0; node->count < 64;) {
        struct property *next = &node->properties[node->count];
        if (BUG("endless-read")) {
            int fields = fscanf(file, "%39[a-z0-9_] %llu ", next->key, &next->value);
            if (fields == EOF)
                break;
            node->count += fields == 2;
        } else if (fgets(line, sizeof line, file)) {
            node->count += sscanf(line, "%39s %llu", next->key, &next->value) == 2;
        } else {
            break;
        }
    }
    int whole = !ferror(file);
    fclose(file);
    /* A device cgroup lets the file open, and fails the read. */
    if (!whole && BUG("denied-node"))
        return *find(node, "simd_count") > 0;
    return whole;
}

static int is_gpu(const char *name, struct node *node)
{
    if (BUG("one-cpu-node"))
        return strcmp(name, "0") != 0;
    if (BUG("apu-is-a-cpu"))
        return get(node, "cpu_cores_count") == 0;
    return get(node, "simd_count") > 0;
}

static void describe(int index, struct node *node)
{
    static int by_render_node[64];
    unsigned long long minor = get(node, "drm_render_minor"), per_cu = get(node, "simd_per_cu");
    if (minor >= 128 && (minor < 192 || BUG("render-table")))
        by_render_node[minor - 128] = index;
    unsigned long long target = BUG("old-kernel") ? *find(node, "gfx_target_version") : 0;
    unsigned long long units = per_cu || BUG("zero-divisor") ? get(node, "simd_count") / per_cu : 0;
    printf("GPU %d: %llu CUs, target %llu, first is %d\n", index, units, target, by_render_node[0]);
}

int main(int argc, char **argv)
{
    planted = argc > 1 ? argv[1] : "none";
    DIR *folder = opendir(NODES);
    if (!folder && !BUG("no-driver"))
        return 0;
    int room = BUG("sixteen-slots") ? 16 : 1024, count = 0;
    struct node *gpus = malloc(room * sizeof *gpus), node;
    for (struct dirent *entry; (entry = readdir(folder)) && count < 1024;)
        if (entry->d_name[0] != '.' && read_node(entry->d_name, &node) && is_gpu(entry->d_name, &node))
            gpus[count++] = node;
    closedir(folder);
    for (int i = 0; i < count; i++)
        describe(i, &gpus[i]);
    free(gpus);
    return 0;
}
