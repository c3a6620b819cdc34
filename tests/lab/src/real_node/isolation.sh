# The first process of the new namespaces. It seals them off, then runs a command.
set -eu
[ $$ = 1 ]
mark=$1 bridge=$2 address=$3
shift 3

# The default sockets and folders of containerd, the kubelet and CNI are all below these.
for folder in /run /var/lib /var/log; do
    mount --no-mtab -t tmpfs -o mode=755 lab "$folder"
done
export TMPDIR=/run/tmp
mkdir "$TMPDIR"

# Kernel settings are read-only, apart from those of this network. So are the root file system and
# all of /sys, so that no cgroup can be made.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
for point in /proc/sys / $(findmnt --raw --noheadings --output TARGET --submounts /sys); do
    mount -o remount,bind,ro "$point"
done
# The kubelet stops unless it finds these values or can set them, so it is shown plain files.
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
    file=$(mktemp)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
# The kubelet wants shared mounts. They were made private first, so they have no peer outside.
mount --make-rshared /

ip link set lo up
# Without an address of its own, a bridge changes it as pods come and go, and drops their replies.
ip link add "$bridge" address 02:00:00:00:00:01 type bridge
ip address add "$address/24" dev "$bridge"
ip link set "$bridge" up
# A cluster IP needs some route before kube-proxy's rules see it.
ip route add default dev "$bridge"

touch "$mark"
# Not the last command, so the shell stays, and reaps the orphans that containerd's shims become.
"$@"
exit
