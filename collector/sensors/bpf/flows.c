// Counts the flows of a cgroup's sockets, and copies their DNS messages. Every hook lets everything pass.
// After a change, run `build` beside this file.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "records.h"
#include "packet.h"

#define PASS 1
#define AF_INET 2
#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define DNS_PORT 53
#define SMALL_DNS 256
#define LARGE_DNS 4096
#define MAX_LEVEL 32

char LICENSE[] SEC("license") = "Apache-2.0";

// The id of the cgroup that this is attached to.
const volatile __u64 WATCHED = 0;

// Linux 6.1 tells only the hooks of system calls which process is running, so they leave word with the socket.
struct note {
    struct owner owner;
    // Where the process last said to send, before any address translation.
    struct endpoint asked;
    // Of the last flow that has no close of its own to end it.
    struct key last;
    // When it asked, until a packet comes of that.
    __u64 waiting_since;
};

struct {
    __uint(type, BPF_MAP_TYPE_SK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC | BPF_F_CLONE);
    __type(key, int);
    __type(value, struct note);
} notes SEC(".maps");

// The loader sets the sizes of these two.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, struct key);
    __type(value, struct flow);
} flows SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
} ring SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, LOSSES);
    __type(key, __u32);
    __type(value, __u64);
} lost SEC(".maps");

static __always_inline void count_loss(__u32 what)
{
    __u64 *count = bpf_map_lookup_elem(&lost, &what);
    if (count)
        __sync_fetch_and_add(count, 1);
}

// Of the packet's socket, or with no packet, of the running process.
static __always_inline __u64 ancestor(struct __sk_buff *skb, int level)
{
    return skb ? bpf_skb_ancestor_cgroup_id(skb, level) : bpf_get_current_ancestor_cgroup_id(level);
}

static __always_inline void find_cgroups(struct __sk_buff *skb, struct owner *owner)
{
    for (int level = 0; level < MAX_LEVEL; level++) {
        if (ancestor(skb, level) != WATCHED)
            continue;
        for (int below = 0; below < DEPTH; below++)
            owner->cgroups[below] = ancestor(skb, level + 1 + below);
        return;
    }
}

static __always_inline struct note *note_process(void *sk)
{
    struct note *note = bpf_sk_storage_get(&notes, sk, 0, BPF_SK_STORAGE_GET_F_CREATE);
    __u64 ids = bpf_get_current_pid_tgid();
    if (!note)
        return 0;
    if (!note->owner.pid)
        find_cgroups(0, &note->owner);
    note->owner.pid = ids >> 32;
    note->owner.thread = ids;
    bpf_get_current_comm(note->owner.name, sizeof(note->owner.name));
    return note;
}

// `flow` has its key, its ends and its state.
static __always_inline struct flow *open_flow(struct flow *flow, struct note *note)
{
    flow->started = flow->last = bpf_ktime_get_boot_ns();
    if (note && note->owner.pid) {
        flow->owner = note->owner;
        flow->state |= HAS_CGROUPS;
    }
    bpf_map_update_elem(&flows, &flow->key, flow, BPF_NOEXIST);
    return bpf_map_lookup_elem(&flows, &flow->key);
}

// While the ring is full it stays in the table, where the next sweep finds it.
static __always_inline void close_flow(struct key *key)
{
    struct flow *flow = bpf_map_lookup_elem(&flows, key);
    if (!flow)
        return;
    struct flow *record = bpf_ringbuf_reserve(&ring, sizeof(*record), 0);
    if (!record) {
        flow->state |= CLOSED;
        return;
    }
    *record = *flow;
    record->state |= CLOSED;
    // Whoever takes it from the table reports it.
    if (bpf_map_delete_elem(&flows, key))
        bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
    else
        bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

static __always_inline void report_failure(struct note *note, __u32 protocol)
{
    struct flow flow = { .owner = note->owner, .remote = note->asked, .protocol = protocol };
    if (!note->waiting_since)
        return;
    flow.started = flow.last = note->waiting_since;
    flow.state = FAILED | CLOSED;
    note->waiting_since = 0;
    if (bpf_ringbuf_output(&ring, &flow, sizeof(flow), BPF_RB_NO_WAKEUP))
        count_loss(LOST_FLOWS);
}

SEC("cgroup/sock_create")
int sock_create(struct bpf_sock *sk)
{
    note_process(sk);
    return PASS;
}

SEC("cgroup/sock_release")
int sock_release(struct bpf_sock *sk)
{
    struct note *note = bpf_sk_storage_get(&notes, sk, 0, 0);
    if (note) {
        struct key last = note->last;
        report_failure(note, sk->protocol);
        // A stream goes on sending after its release.
        if (last.socket && sk->type != SOCK_STREAM)
            close_flow(&last);
    }
    return PASS;
}

static __always_inline int ask(struct bpf_sock_addr *call, int is_ipv4, int is_send)
{
    struct endpoint asked = { .port = bpf_ntohs(call->user_port) };
    if (is_ipv4) {
        set_ipv4(&asked, call->user_ip4);
    } else {
        for (int i = 0; i < 4; i++)
            asked.address[i] = call->user_ip6[i];
    }
    struct note *note = note_process(call->sk);
    if (!note)
        return PASS;
    if (!is_send || !is_same(&asked, &note->asked))
        report_failure(note, call->protocol);
    note->asked = asked;
    // To connect a datagram socket sends nothing: resolvers do it to rank addresses.
    if (is_send || call->type == SOCK_STREAM)
        note->waiting_since = bpf_ktime_get_boot_ns();
    return PASS;
}

SEC("cgroup/connect4")
int connect4(struct bpf_sock_addr *call) { return ask(call, 1, 0); }

SEC("cgroup/connect6")
int connect6(struct bpf_sock_addr *call) { return ask(call, 0, 0); }

SEC("cgroup/sendmsg4")
int sendmsg4(struct bpf_sock_addr *call) { return ask(call, 1, 1); }

SEC("cgroup/sendmsg6")
int sendmsg6(struct bpf_sock_addr *call) { return ask(call, 0, 1); }

static __always_inline void open_stream(struct bpf_sock_ops *ops, struct flow *flow)
{
    struct bpf_sock *sk = ops->sk;
    if (!sk)
        return;
    for (int i = 0; i < 4; i++) {
        flow->local.address[i] = sk->src_ip6[i];
        flow->remote.address[i] = sk->dst_ip6[i];
    }
    __u32 *remote = flow->remote.address;
    if (sk->family == AF_INET || (!remote[0] && !remote[1] && remote[2] == bpf_htonl(0xffff))) {
        set_ipv4(&flow->local, sk->src_ip4);
        set_ipv4(&flow->remote, sk->dst_ip4);
    }
    flow->local.port = sk->src_port;
    flow->remote.port = bpf_ntohs(sk->dst_port);
    flow->protocol = IPPROTO_TCP;
    struct note *note = bpf_sk_storage_get(&notes, sk, 0, 0);
    if (note)
        note->waiting_since = 0;
    // A socket can connect again while its last flow still waits for the sweep.
    if (bpf_map_lookup_elem(&flows, &flow->key) || !open_flow(flow, note))
        count_loss(LOST_FLOWS);
    bpf_sock_ops_cb_flags_set(ops, ops->bpf_sock_ops_cb_flags | BPF_SOCK_OPS_STATE_CB_FLAG);
}

SEC("sockops")
int tcp_state(struct bpf_sock_ops *ops)
{
    __u32 op = ops->op;
    if (op != BPF_SOCK_OPS_TCP_CONNECT_CB && op != BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB && op != BPF_SOCK_OPS_STATE_CB)
        return PASS;
    struct flow flow = { .key.socket = bpf_get_socket_cookie(ops), .state = FOLLOWED };
    if (op != BPF_SOCK_OPS_STATE_CB) {
        if (op == BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB)
            flow.state |= ACCEPTED | ESTABLISHED;
        open_stream(ops, &flow);
    } else if (ops->args[1] == BPF_TCP_CLOSE) {
        close_flow(&flow.key);
    } else if (ops->args[1] == BPF_TCP_ESTABLISHED) {
        struct flow *known = bpf_map_lookup_elem(&flows, &flow.key);
        if (known)
            known->state |= ESTABLISHED;
    }
    return PASS;
}

// `room` is a constant, since the verifier must know the size of what is reserved.
static __always_inline void copy_dns(struct __sk_buff *skb, __u32 offset, __u64 length, struct flow *flow,
                                     int is_outbound, __u32 room)
{
    struct dns *record = bpf_ringbuf_reserve(&ring, sizeof(*record) + room, 0);
    if (!record)
        return count_loss(LOST_DNS);
    // The verifier of Linux 6.1 learns nothing from "not zero", so the bound is put on the last index. The empty
    // statements keep the compiler from undoing that.
    __u64 last = length - 1;
    asm volatile("" : "+r"(last));
    if (last >= room)
        last = room - 1;
    asm volatile("" : "+r"(last));
    length = last + 1;
    if (bpf_skb_load_bytes(skb, offset, record + 1, length))
        return bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
    record->flow = *flow;
    record->length = length;
    record->is_outbound = is_outbound;
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

// How much of a segment's payload has not passed before.
static __always_inline __u32 new_bytes(struct bpf_sock *sk, struct flow *flow, struct packet *packet, __u32 length,
                                       int is_outbound)
{
    __u32 end = packet->sequence + length + (packet->tcp_flags & TCP_SYN ? 1 : 0);
    __s32 fresh = length;
    if (is_outbound) {
        if (flow->state & HAS_SENT)
            fresh = end - flow->sent_until;
        if (fresh > 0)
            flow->sent_until = end;
        flow->state |= HAS_SENT;
        return fresh > 0 ? fresh : 0;
    }
    struct bpf_tcp_sock *tcp = bpf_tcp_sock(sk);
    if (tcp)
        fresh = end - tcp->rcv_nxt;
    return fresh <= 0 ? 0 : (__u32)fresh < length ? fresh : length;
}

static __always_inline int count_packet(struct __sk_buff *skb, int is_outbound)
{
    struct packet packet = {};
    struct bpf_sock *sk = skb->sk;
    if (!sk || !(sk = bpf_sk_fullsock(sk)) || sk->state == BPF_TCP_LISTEN || !read_network(skb, &packet))
        return PASS;
    read_transport(skb, &packet);
    __u32 length = skb->len > packet.offset ? skb->len - packet.offset : 0;
    int is_stream = sk->type == SOCK_STREAM;

    struct flow first = { .key.socket = bpf_get_socket_cookie(skb), .protocol = packet.protocol };
    first.local = is_outbound ? packet.source : packet.destination;
    first.remote = is_outbound ? packet.destination : packet.source;
    int is_dns = first.remote.port == DNS_PORT;
    struct note *note = 0;
    if (!is_stream) {
        // The header is believed over the socket, which can send anywhere whatever it is connected to.
        first.key.peer = first.remote;
        first.key.protocol = packet.protocol;
        note = bpf_sk_storage_get(&notes, sk, 0, BPF_SK_STORAGE_GET_F_CREATE);
        // A packet leaves after address translation, and its reply comes after that is undone, as with Docker's resolver.
        if (note && is_outbound) {
            note->last = first.key;
            note->waiting_since = 0;
            is_dns |= note->asked.port == DNS_PORT;
        } else if (note && note->last.socket && is_same(&first.remote, &note->asked)) {
            first.key = note->last;
        }
    }

    struct flow *flow = bpf_map_lookup_elem(&flows, &first.key);
    if (!flow) {
        // A raw socket is shown other sockets' packets too.
        if (is_stream ? !length || sk->state == BPF_TCP_CLOSE : !is_outbound && sk->type != SOCK_DGRAM)
            return PASS;
        // A stream gets here if it is older than the sensor, or found the table full.
        first.state = is_stream ? ESTABLISHED : is_outbound ? 0 : ACCEPTED;
        if (!(flow = open_flow(&first, is_stream ? bpf_sk_storage_get(&notes, sk, 0, 0) : note))) {
            count_loss(LOST_PACKETS);
            return PASS;
        }
    }
    if (!(flow->state & HAS_CGROUPS)) {
        find_cgroups(skb, &flow->owner);
        flow->state |= HAS_CGROUPS;
    }
    flow->last = bpf_ktime_get_boot_ns();
    if (is_stream && !is_outbound && packet.tcp_flags & TCP_RST)
        flow->state |= RESET;
    // Another kind of stream, such as SCTP's, has no sequence number to go by.
    __u32 counted = is_stream && length && packet.protocol == IPPROTO_TCP ? new_bytes(sk, flow, &packet, length, is_outbound) : length;
    if (!counted)
        return PASS;
    __sync_fetch_and_add(is_outbound ? &flow->bytes_out : &flow->bytes_in, counted);

    if (!is_dns && flow->remote.port != DNS_PORT)
        return PASS;
    if (length > LARGE_DNS)
        count_loss(LOST_DNS);
    if (length <= SMALL_DNS)
        copy_dns(skb, packet.offset, length, flow, is_outbound, SMALL_DNS);
    else
        copy_dns(skb, packet.offset, length, flow, is_outbound, LARGE_DNS);
    return PASS;
}

SEC("cgroup_skb/egress")
int egress(struct __sk_buff *skb) { return count_packet(skb, 1); }

SEC("cgroup_skb/ingress")
int ingress(struct __sk_buff *skb) { return count_packet(skb, 0); }
