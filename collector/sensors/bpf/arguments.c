// Copies a new program's arguments, before it has run an instruction. After a change, run `build` beside this file.
//
// This runs on the page faults of one cgroup's processes. A program's first fault is for its first instruction, when its
// general registers are still zero and its stack starts with `argc` and `argv`.

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

// The most that one argument can have. The last may have this much, and so may all the others together.
#define MAX_BYTES (128 << 10)
#define ZEROED_REGISTERS 15

// The kernel lets only GPL-compatible programs read a process's memory.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

// `src/ebpf/executions.rs` reads this. Only the used part of `text` is sent.
struct arguments {
    // CLOCK_MONOTONIC
    __u64 time;
    __u32 pid;
    __u32 count;
    char text[2 * MAX_BYTES];
};

// One for each CPU: a per-CPU map cannot have values this large. The loader sets the sizes of both maps.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct arguments);
} scratch SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
} ring SEC(".maps");

static __always_inline __u64 read_word(__u64 stack, __u64 index, __u32 width)
{
    __u64 word = 0;
    bpf_probe_read_user(&word, sizeof(word), (void *)(stack + index * width));
    return width == 4 ? (__u32)word : word;
}

static __always_inline void copy_arguments(__u64 *registers, int stack_pointer)
{
#pragma unroll
    for (int i = 0; i < ZEROED_REGISTERS; i++)
        if (registers[i])
            return;
    __u32 cpu = bpf_get_smp_processor_id();
    struct arguments *record = bpf_map_lookup_elem(&scratch, &cpu);
    if (!record)
        return;
    __u64 stack = registers[stack_pointer];
    // In a 32-bit program, `argv[0]` is in the upper half of the first 64 bits.
    __u32 width = read_word(stack, 0, 8) >> 32 ? 4 : 8;
    record->count = read_word(stack, 0, width);
    __u64 first = read_word(stack, 1, width), last = read_word(stack, record->count, width);
    __u64 length = last - first;
    // The empty statements keep the compiler from bounding a copy of a length, which the verifier would not follow.
    asm volatile("" : "+r"(length));
    if (length > MAX_BYTES)
        length = MAX_BYTES;
    if (bpf_probe_read_user(record->text, length, (void *)first))
        return;
    if (length < MAX_BYTES) {
        __u64 more = bpf_probe_read_user_str(record->text + length, MAX_BYTES, (void *)last);
        asm volatile("" : "+r"(more));
        // An error is a negative number, and so is larger.
        if (more <= MAX_BYTES)
            length += more;
    }
    record->time = bpf_ktime_get_ns();
    record->pid = bpf_get_current_pid_tgid() >> 32;
    bpf_ringbuf_output(&ring, record, __builtin_offsetof(struct arguments, text) + length, 0);
}

// The context starts with the process's registers. Returning 0 keeps the fault from being sampled.
SEC("perf_event")
int x86_64(__u64 *registers)
{
    copy_arguments(registers, 19);
    return 0;
}

SEC("perf_event")
int aarch64(__u64 *registers)
{
    copy_arguments(registers, 31);
    return 0;
}
