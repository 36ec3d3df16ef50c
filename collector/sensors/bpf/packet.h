// Reading the headers of a packet, which at a cgroup hook starts with its IP header.

#define TCP_SYN 0x02
#define TCP_RST 0x04
#define MAX_EXTENSION_HEADERS 4

struct packet {
    struct endpoint source;
    struct endpoint destination;
    __u32 protocol;
    // Where the payload starts.
    __u32 offset;
    __u32 sequence;
    __u32 tcp_flags;
};

static __always_inline void set_ipv4(struct endpoint *endpoint, __u32 address)
{
    endpoint->address[0] = endpoint->address[1] = 0;
    endpoint->address[2] = bpf_htonl(0xffff);
    endpoint->address[3] = address;
}

static __always_inline int is_same(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && a->address[0] == b->address[0] && a->address[1] == b->address[1] &&
           a->address[2] == b->address[2] && a->address[3] == b->address[3];
}

static __always_inline int read_network(struct __sk_buff *skb, struct packet *packet)
{
    if (skb->protocol == bpf_htons(ETH_P_IP)) {
        struct iphdr ip;
        if (bpf_skb_load_bytes(skb, 0, &ip, sizeof(ip)))
            return 0;
        set_ipv4(&packet->source, ip.saddr);
        set_ipv4(&packet->destination, ip.daddr);
        packet->protocol = ip.protocol;
        packet->offset = ip.ihl * 4;
        return 1;
    }
    struct ipv6hdr ip;
    if (bpf_skb_load_bytes(skb, 0, &ip, sizeof(ip)))
        return 0;
    __builtin_memcpy(packet->source.address, &ip.saddr, 16);
    __builtin_memcpy(packet->destination.address, &ip.daddr, 16);
    packet->protocol = ip.nexthdr;
    packet->offset = sizeof(ip);
    for (int i = 0; i < MAX_EXTENSION_HEADERS; i++) {
        __u32 next = packet->protocol;
        struct ipv6_opt_hdr extension;
        if (next != IPPROTO_HOPOPTS && next != IPPROTO_ROUTING && next != IPPROTO_DSTOPTS)
            break;
        if (bpf_skb_load_bytes(skb, packet->offset, &extension, sizeof(extension)))
            break;
        packet->protocol = extension.nexthdr;
        packet->offset += (extension.hdrlen + 1) * 8;
    }
    return 1;
}

// Of any other protocol, and of a header that is cut short, all that follows IP is payload.
static __always_inline void read_transport(struct __sk_buff *skb, struct packet *packet)
{
    struct {
        __u16 source, destination;
        __u32 sequence, acknowledged;
        __u8 words, flags;
    } header = {};
    if (packet->protocol == IPPROTO_TCP && !bpf_skb_load_bytes(skb, packet->offset, &header, 14)) {
        packet->offset += (header.words >> 4) * 4;
        packet->sequence = bpf_ntohl(header.sequence);
        packet->tcp_flags = header.flags;
    } else if (packet->protocol == IPPROTO_UDP && !bpf_skb_load_bytes(skb, packet->offset, &header, 8)) {
        packet->offset += 8;
    }
    packet->source.port = bpf_ntohs(header.source);
    packet->destination.port = bpf_ntohs(header.destination);
}
