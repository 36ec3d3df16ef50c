// What the programs share with `src/ebpf/records.rs`, which must have the same layout.

// How many levels below the watched cgroup a sandbox's own can be.
#define DEPTH 4

// IPv4 is held as ::ffff:a.b.c.d.
struct endpoint {
    __u32 address[4];
    __u16 port;
    __u16 unused;
};

struct owner {
    // From the watched cgroup's child downwards. Zero where the path ends.
    __u64 cgroups[DEPTH];
    __u32 pid;
    __u32 thread;
    char name[16];
};

// A stream has one peer, and leaves `peer` and `protocol` empty.
struct key {
    __u64 socket;
    struct endpoint peer;
    __u32 protocol;
};

enum {
    ESTABLISHED = 1 << 0,
    // The other side began it.
    ACCEPTED = 1 << 1,
    RESET = 1 << 2,
    CLOSED = 1 << 3,
    // No packet left: there was no route, or a firewall stopped it.
    FAILED = 1 << 4,
    // TCP will say when it closes.
    FOLLOWED = 1 << 5,
    HAS_CGROUPS = 1 << 6,
    HAS_SENT = 1 << 7,
};

// Times are CLOCK_BOOTTIME. Bytes are payload, since it started.
struct flow {
    struct key key;
    struct owner owner;
    struct endpoint local;
    struct endpoint remote;
    __u64 started;
    __u64 last;
    __u64 bytes_out;
    __u64 bytes_in;
    // The end of what TCP has sent, so that nothing counts twice.
    __u32 sent_until;
    __u16 protocol;
    __u16 state;
};

// In the ring, a flow alone is one that has ended. This is followed by the message.
struct dns {
    struct flow flow;
    __u32 length;
    __u32 is_outbound;
};

enum { LOST_FLOWS, LOST_DNS, LOST_PACKETS, LOSSES };
