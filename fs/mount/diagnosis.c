#include "fs/mount/diagnosis.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/host/mounts.h"
#include "fs/mount/helper.h"

#define FIX "\n    fix: "
#define FIX_CAPABILITY                                                                             \
    "start the container with --cap-add SYS_ADMIN (Kubernetes: securityContext.capabilities)"
#define FIX_DEVICE "start the container with --device /dev/fuse (Kubernetes: privileged: true)"

/* Returns -EPERM, which a blame_*() function passes on as true: its cause applies. */
static int say(struct error *out, const char *text)
{
    return error_set(out, -EPERM, "%s", text);
}

static bool setting_is(const char *path, uint64_t value)
{
    uint64_t found;
    return host_number(path, "", 10, &found) && found == value;
}

static bool blame_seccomp(struct error *out)
{
    return prctl(PR_GET_SECCOMP, 0, 0, 0, 0) > 0 &&
           say(out, "a seccomp filter is in force and the call was refused" FIX
                    "allow mount, umount2 and unshare in the profile, or start the container with "
                    "--security-opt seccomp=unconfined");
}

/* The profile that AppArmor enforces on this process, if any. */
static bool apparmor_profile(char *name, size_t size)
{
    if (!host_line("/proc/self/attr/apparmor/current", "", name, size) &&
        !host_line("/proc/self/attr/current", "", name, size))
        return false;
    char *const mode = strstr(name, " (enforce)");
    if (mode)
        *mode = '\0';
    return mode != NULL;
}

/* Ubuntu moves a process to this profile when it makes a user namespace. */
static bool is_restriction(const char *profile)
{
    return strstr(profile, "unprivileged_userns") != NULL;
}

static bool blame_restriction(struct error *out)
{
    return setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", 1) &&
           say(out, "AppArmor restricts unprivileged user namespaces" FIX
                    "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0, or give rcufs an "
                    "AppArmor profile with the rule 'userns,'");
}

static bool blame_apparmor(struct error *out)
{
    char profile[80];
    if (!apparmor_profile(profile, sizeof profile))
        return false;
    if (is_restriction(profile) && blame_restriction(out))
        return true;
    return error_set(out, -EPERM,
                     "the AppArmor profile %s confines this process" FIX
                     "allow 'mount fstype=fuse.rcufs' in it, or start the container with "
                     "--security-opt apparmor=unconfined",
                     error_quote(profile).text);
}

int diagnosis_device(int code, struct error *out)
{
    struct stat device;
    if (code == -ENOENT)
        return say(out, "/dev/fuse is missing" FIX "sudo modprobe fuse, or " FIX_DEVICE);
    if (code == -ENODEV || code == -ENXIO)
        return say(out, "/dev/fuse has no driver behind it" FIX "sudo modprobe fuse, on the host");
    if (code == -EACCES && access("/dev/fuse", R_OK | W_OK) < 0 && stat("/dev/fuse", &device) == 0)
        return error_set(out, -EPERM,
                         "/dev/fuse is closed to this user (mode %03o, owner %u:%u)" FIX
                         "sudo chmod 666 /dev/fuse",
                         device.st_mode & 0777, device.st_uid, device.st_gid);
    if (code == -EPERM || code == -EACCES)
        return say(out,
                   "/dev/fuse is closed to this process by a device cgroup, a nodev mount or a "
                   "security module" FIX FIX_DEVICE);
    return error_set(out, -EPERM, "cannot open /dev/fuse: %s", strerror(-code));
}

/* Suspects seccomp first, except after EACCES or in a namespace that AppArmor restricts. */
static bool blame_confinement(int code, struct error *out)
{
    char profile[80];
    const bool restricted = apparmor_profile(profile, sizeof profile) && is_restriction(profile);
    return ((code == -EACCES || restricted) && blame_apparmor(out)) || blame_seccomp(out) ||
           blame_apparmor(out);
}

int diagnosis_syscall(int code, struct error *out)
{
    if (!host_may_administer())
        return say(out, geteuid() == 0
                            ? "this process lacks the capability CAP_SYS_ADMIN" FIX FIX_CAPABILITY
                            : "this user lacks the capability CAP_SYS_ADMIN" FIX
                              "run as root, or use another route");
    if (blame_confinement(code, out))
        return -EPERM;
    return error_set(out, -EPERM,
                     "%s, although the process has CAP_SYS_ADMIN" FIX
                     "in a user namespace, make a mount namespace too (unshare -m); otherwise "
                     "look for the denial in the audit log",
                     strerror(-code));
}

/* Finds why fusermount3 would run without root's privilege. */
static bool blame_privilege(struct error *out)
{
    char program[PATH_MAX];
    struct stat file;
    struct statvfs disk;
    if (!helper_find(program) || stat(program, &file) < 0 || statvfs(program, &disk) < 0)
        return false;

    if (prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN, 0, 0, 0) == 0)
        return say(out, "it cannot gain the capability CAP_SYS_ADMIN either" FIX FIX_CAPABILITY);
    if (geteuid() == 0)
        return false;
    if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
        return say(out, "no_new_privs keeps it from gaining privilege" FIX
                        "drop --security-opt no-new-privileges (Kubernetes: "
                        "allowPrivilegeEscalation: true; systemd: NoNewPrivileges=no)");
    if (disk.f_flag & ST_NOSUID)
        return say(out, "it is on a nosuid mount" FIX "remount that filesystem with suid");
    if ((file.st_mode & S_ISUID) && file.st_uid == 0)
        return false;
    return error_set(out, -EPERM,
                     "%s is not set-user-id root" FIX "as root, chown root and chmod u+s that file",
                     error_quote(program).text);
}

bool diagnosis_helper_is_confined(const struct error *said)
{
    /* Only root may list the profiles that are loaded. A container's own profile comes first. */
    char text[80];
    return (strstr(said->text, "mount failed") || strstr(said->text, "failed to unmount")) &&
           strstr(said->text, "Permission denied") && !apparmor_profile(text, sizeof text) &&
           host_line("/sys/module/apparmor/parameters/enabled", "Y", text, sizeof text) &&
           access("/etc/apparmor.d/" HELPER_NAME, F_OK) == 0;
}

int diagnosis_helper(int code, const struct error *said, struct error *out)
{
    const char *const text = said->text;
    if (code == -ENOENT)
        return say(out,
                   "it is not installed" FIX "sudo apt-get install fuse3, or your system's like");
    if (strstr(text, "user_allow_other"))
        return say(out, "allow_other and allow_root need user_allow_other in /etc/fuse.conf" FIX
                        "echo user_allow_other | sudo tee -a /etc/fuse.conf");
    if (strstr(text, "unknown option 'nosymfollow'"))
        return say(out, "it cannot set nosymfollow before version 3.17" FIX
                        "upgrade fuse3, mount as root, or use `rcufs run`");
    if (diagnosis_helper_is_confined(said))
        return say(out,
                   "its AppArmor profile allows only some mount points and flags" FIX
                   "mount below your home directory, /mnt, /media or /tmp (for run and doctor, set "
                   "TMPDIR), or add mount and umount rules to /etc/apparmor.d/local/" HELPER_NAME
                   " and reload AppArmor");
    const int refusal = strstr(text, "Permission denied") ? -EACCES : -EPERM;
    if (strstr(text, "mount failed") && (blame_privilege(out) || blame_confinement(refusal, out)))
        return -EPERM;

    const char *fix = "";
    if (strstr(text, "no write access") || strstr(text, "not owned by user"))
        fix = FIX "mount on a directory that you own";
    else if (strstr(text, "/etc/mtab") && !helper_can_unmount())
        fix = FIX "sudo ln -s ../proc/self/mounts /etc/mtab";
    else if (strstr(text, "could not determine username"))
        fix = FIX "add this uid to /etc/passwd";
    return error_set(out, -EPERM, "%.400s%s", text, fix);
}

/* Detects a chroot by its root not being the root of a mount, which is usually so. */
static bool blame_chroot(struct error *out)
{
    struct mounts_place root;
    return mounts_locate("/", &root) == 0 && !root.is_root &&
           say(out, "a process in a chroot may not make one" FIX "enter the root with pivot_root");
}

int diagnosis_namespace(int code, struct error *out)
{
    if (code == -ENOSPC)
        return say(out, "user namespaces are switched off or used up" FIX
                        "sudo sysctl user.max_user_namespaces=15000");
    if (code == -ENOENT)
        return say(out,
                   "/proc is not mounted, so ids cannot be mapped" FIX "mount -t proc proc /proc");
    if (setting_is("/proc/sys/kernel/unprivileged_userns_clone", 0))
        return say(out, "user namespaces are for root alone" FIX
                        "sudo sysctl kernel.unprivileged_userns_clone=1");
    if ((code == -EACCES && blame_restriction(out)) || blame_chroot(out) ||
        blame_confinement(code, out) || blame_restriction(out))
        return -EPERM;
    return error_set(out, -EPERM, "cannot make one: %s", strerror(-code));
}

int diagnosis_propagation(int code, struct error *out)
{
    if (code == -EINVAL)
        return say(
            out,
            "the root of this chroot is not a mount point, so mounts cannot be kept private" FIX
            "bind-mount that directory on itself before entering it");
    return diagnosis_syscall(code, out);
}

#define START_DRIVER                                                                               \
    "which needs no privilege to use a volume from rcufs's driver." FIX                            \
    "on the host, run `systemctl enable --now rcufs-volume`, "

const char *diagnosis_container(void)
{
    if (host_is_gvisor())
        return "This is a gVisor sandbox. It can use the files of an rcufs volume, but gVisor "
               "passes none of rcufs's commands on." FIX
               "clone and roll back on the host (volumes.md), or use another runtime";
    if (getenv("KUBERNETES_SERVICE_HOST") || !access("/var/run/secrets/kubernetes.io", F_OK))
        return "This is a Kubernetes pod, which needs no privilege if a sidecar serves the "
               "mount." FIX
               "install meta-fuse-csi-plugin in the cluster, and add the sidecar (kubernetes.md)";
    if (!access("/run/.containerenv", F_OK))
        return "This is a Podman container, " START_DRIVER
               "name it in containers.conf, and use `podman volume create --driver rcufs` "
               "(volumes.md)";
    if (!access("/.dockerenv", F_OK))
        return "This is a Docker container, " START_DRIVER
               "and add --mount type=volume,volume-driver=rcufs,dst=DIR (volumes.md)";
    if (getenv("container"))
        return "This is a container, which needs no privilege to use its host's mount." FIX
               "mount rcufs on the host, and bind one of its directories here (ci.md)";
    return NULL;
}
