// Keeps an isolated command from disks and kernel settings. User id 0 needs no capability to open either.
// After a change, run `build` beside this file.

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#define DENY 0
#define ALLOW 1
#define ANY_MINOR 0xffffffff

char LICENSE[] SEC("license") = "Apache-2.0";

struct device {
    __u32 major;
    __u32 minor;
};

// Character devices. The loader fills it.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 256);
    __type(key, struct device);
    __type(value, __u8);
} allowed_devices SEC(".maps");

SEC("cgroup/dev")
int devices(struct bpf_cgroup_dev_ctx *access)
{
    if ((access->access_type & 0xffff) != BPF_DEVCG_DEV_CHAR)
        return DENY;
    struct device device = {access->major, access->minor};
    if (bpf_map_lookup_elem(&allowed_devices, &device))
        return ALLOW;
    device.minor = ANY_MINOR;
    return bpf_map_lookup_elem(&allowed_devices, &device) ? ALLOW : DENY;
}

// Sandboxes set net.* and user.* in their own namespaces. Others, such as kernel.core_pattern, name programs that the
// kernel runs outside any namespace.
SEC("cgroup/sysctl")
int sysctls(struct bpf_sysctl *access)
{
    if (!access->write)
        return ALLOW;
    // A longer name is cut to fit.
    char name[8] = {};
    bpf_sysctl_get_name(access, name, sizeof(name), 0);
    if (name[0] == 'n' && name[1] == 'e' && name[2] == 't' && name[3] == '/')
        return ALLOW;
    if (name[0] == 'u' && name[1] == 's' && name[2] == 'e' && name[3] == 'r' && name[4] == '/')
        return ALLOW;
    return DENY;
}
