// Puts a jump at the start of libc's functions. That catches libc's own calls too, such as fopen's, and leaves
// other preloaded libraries in front. The instructions that the jump covers move to a trampoline.
#include "shim.h"

#include <link.h>
#include <sys/mman.h>

enum { TRAMPOLINE_BYTES = 32, LARGEST_PAGE = 1 << 16 };

#pragma weak _r_debug

static const struct link_map *find_libc(void) {
    static const char name[] = "/libc.so.6";
    for (const struct link_map *each = &_r_debug ? _r_debug.r_map : NULL; each; each = each->l_next) {
        const char *end = each->l_name;
        while (*end) end++;
        if (end + 1 - each->l_name >= (long)sizeof name && is_same(end + 1 - sizeof name, name, sizeof name))
            return each;
    }
    return NULL;
}

// dlsym would give another library's function of that name.
void *libc_symbol(const char *name) {
    const struct link_map *libc = find_libc();
    const uint32_t *table = NULL;
    const Elf64_Sym *symbols = NULL;
    const char *names = NULL;
    for (const Elf64_Dyn *entry = libc ? libc->l_ld : NULL; entry && entry->d_tag; entry++) {
        if (entry->d_tag == DT_GNU_HASH) table = (const uint32_t *)entry->d_un.d_ptr;
        if (entry->d_tag == DT_SYMTAB) symbols = (const Elf64_Sym *)entry->d_un.d_ptr;
        if (entry->d_tag == DT_STRTAB) names = (const char *)entry->d_un.d_ptr;
    }
    if (!table || !symbols || !names || (uintptr_t)table < libc->l_addr) return NULL;  // not relocated
    uint32_t hash = 5381, length = 0;
    for (; name[length]; length++) hash = hash * 33 + (unsigned char)name[length];
    const uint32_t *buckets = table + 4 + 2 * table[2], *hashes = buckets + table[0] - table[1];
    for (uint32_t at = buckets[hash % table[0]]; at; at = hashes[at] & 1 ? 0 : at + 1) {
        const Elf64_Sym *symbol = &symbols[at];
        if ((hashes[at] | 1) == (hash | 1) && is_same(names + symbol->st_name, name, length + 1))
            return ELF64_ST_TYPE(symbol->st_info) == STT_FUNC ? (void *)(libc->l_addr + symbol->st_value) : NULL;
    }
    return NULL;
}

#if defined(__x86_64__)
enum { JUMP_BYTES = 5, REACH = INT32_MAX / 2 };

// The length of an instruction that works anywhere, or 0. Only those that begin libc's wrappers are known.
static size_t portable_length(const uint8_t *code) {
    if (is_same(code, "\xF3\x0F\x1E\xFA", 4)) return 4;  // endbr64
    if (is_same(code, "\x0F\x05", 2)) return 2;          // syscall
    if (*code == 0x64 && (code[1] & 0xFB) == 0x48 && code[2] == 0x8B && (code[3] & 0xC7) == 4 && code[4] == 0x25)
        return 9;  // the stack protector's load, into any register
    size_t prefix = (*code & 0xF0) == 0x40;
    bool is_wide = prefix && *code & 8;
    uint8_t operation = code[prefix], operands = code[prefix + 1];
    if ((operation & 0xF8) == 0x50) return prefix + 1;                    // push
    if ((operation & 0xF8) == 0xB8) return is_wide ? 0 : prefix + 5;      // mov of a constant
    if (operation == 0x83 && operands >= 0xC0) return prefix + 3;         // a register and a constant
    if (operation == 0x81 && operands == 0xEC) return prefix + 6;
    if (operation == 0x89 && (operands & 0xC7) == 0x44) return prefix + 4;  // mov to the stack
    bool on_registers = operation == 0x89 || operation == 0x31 || operation == 0x63 || operation == 0x85;
    return on_registers && operands >= 0xC0 ? prefix + 2 : 0;  // mov, xor, movslq and test
}

static void put_distance(uint8_t *at, const uint8_t *target, size_t bytes_to_next) {
    int32_t distance = (int32_t)(target - (at + bytes_to_next));
    memcpy(at, &distance, sizeof distance);
}

static void put_jump(uint8_t *at, const uint8_t *target) {
    *at = 0xE9;
    put_distance(at + 1, target, 4);
}

static bool make_trampoline(const uint8_t *code, uint8_t *to) {
    const uint8_t *from = code;
    while (from < code + JUMP_BYTES) {
        size_t length = portable_length(from);
        if (length) {
            memcpy(to, from, length);
            from += length, to += length;
        } else if (is_same(from, "\x80\x3D", 2)) {  // cmpb of a global, __libc_single_threaded
            int32_t distance;
            memcpy(&distance, from + 2, sizeof distance);
            memcpy(to, from, 7);
            put_distance(to + 2, from + 7 + distance, 5);
            from += 7, to += 7;
        } else if ((*from & 0xF0) == 0x70 && (int8_t)from[1] >= JUMP_BYTES) {  // a short branch becomes a long one
            to[0] = 0x0F, to[1] = *from + 0x10;
            put_distance(to + 2, from + 2 + from[1], 4);
            from += 2, to += 6;
        } else {
            return false;
        }
    }
    put_jump(to, from);
    return true;
}
#elif defined(__aarch64__)
enum { JUMP_BYTES = 4, REACH = (1 << 27) - (1 << 22) };

static void put_instruction(uint8_t *at, uint32_t instruction) {
    *(volatile uint32_t *)at = instruction;
    __asm__ volatile("dc cvau, %0\n dsb ish\n ic ivau, %0\n dsb ish\n isb" : : "r"(at) : "memory");
}

static void put_jump(uint8_t *at, const uint8_t *target) {
    put_instruction(at, 0x14000000 | ((uint32_t)((target - at) / 4) & 0x3FFFFFF));
}

static bool make_trampoline(const uint8_t *code, uint8_t *to) {
    uint32_t instruction = *(const uint32_t *)code;
    bool is_hint = (instruction & 0xFFFFF01F) == 0xD503201F;  // nop, bti and paciasp
    bool is_branch = (instruction & 0x1C000000) == 0x14000000 && !is_hint;
    bool is_relative = (instruction & 0x1F000000) == 0x10000000 || (instruction & 0x3B000000) == 0x18000000;
    if (is_branch || is_relative) return false;
    put_instruction(to, instruction);
    put_jump(to + JUMP_BYTES, code + JUMP_BYTES);
    return true;
}
#endif

static bool is_near(const void *one, const void *other) {
    return (uintptr_t)one - (uintptr_t)other + REACH < 2UL * REACH;
}

// The page size is not known here, and the kernel refuses a start that is no multiple of it.
static bool protect(const uint8_t *start, const uint8_t *end, int protection) {
    for (uintptr_t page = 4096; page <= LARGEST_PAGE; page *= 4) {
        uintptr_t first = (uintptr_t)start & -page;
        long result = PASS(mprotect, first, (uintptr_t)end - first, protection);
        if (result != -EINVAL) return !result;
    }
    return false;
}

void install(const struct hook *hooks, size_t count) {
    static uint8_t room[2 * LARGEST_PAGE];
    uint8_t *trampolines = (uint8_t *)(((uintptr_t)room + LARGEST_PAGE - 1) & -(uintptr_t)LARGEST_PAGE);
    uint8_t *lowest = (uint8_t *)-1, *highest = NULL, *last = trampolines + count * TRAMPOLINE_BYTES;
    for (size_t at = 0; at < count; at++) {
        uint8_t *code = *hooks[at].original = libc_symbol(hooks[at].name);
        if (code && code < lowest) lowest = code;
        if (code > highest) highest = code;
    }
    // Asking for all three rights at once fails cleanly where code may not be changed.
    int all = PROT_READ | PROT_WRITE | PROT_EXEC;
    if (!highest || !is_near(lowest, room) || !protect(trampolines, last, all) || !protect(lowest, highest + 16, all))
        return;
    for (size_t at = 0; at < count; at++) {
        uint8_t *code = *hooks[at].original, *trampoline = trampolines + at * TRAMPOLINE_BYTES;
        if (!code || !make_trampoline(code, trampoline)) continue;
        *hooks[at].original = trampoline;
        put_jump(code, hooks[at].replacement);
    }
    protect(lowest, highest + 16, PROT_READ | PROT_EXEC);
    protect(trampolines, last, PROT_READ | PROT_EXEC);
}
