# shellcheck shell=bash
# Sourced, with its arguments, by a script that boots a guest. That script fills $root and calls `boot`.

here=$(dirname "$(realpath "$0")")
project=$(realpath "$here/../..")
target=${CARGO_TARGET_DIR:-$project/target}
work=$target/$(basename "$here")
kernel=$target/cgroup-v2/kernel

if [ $# -eq 0 ]; then
    cargo build --release --manifest-path "$project/Cargo.toml" --package squall-cli
fi
# shellcheck disable=SC2034
squall=$(realpath "${1:-$target/release/squall}")

# The kernel is unpacked, not installed.
if [ ! -d "$kernel" ]; then
    rm -rf "$kernel.part"
    mkdir -p "$kernel.part"
    package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
    (cd "$kernel.part" && apt-get download "$package")
    dpkg-deb --fsys-tarfile "$kernel".part/*.deb |
        tar -x -C "$kernel.part" --wildcards './boot/vmlinuz-*' '*/overlay.ko*'
    rm "$kernel".part/*.deb
    mv "$kernel.part" "$kernel"
fi

root=$work/root
rm -rf "$root"
mkdir -p "$root"/{usr/{bin,sbin,lib,lib64},dev,proc,run,sys,tmp,var}
ln -s usr/{bin,sbin,lib,lib64} "$root"
cp "$(command -v busybox)" "$root/bin/busybox"
cp "$project/tests/cgroup-v2/checks.sh" "$root"
find "$kernel" -name 'overlay.ko*' -exec cp {} "$root" \;

# add_libraries PROGRAM...: gives the guest what these are linked against.
add_libraries() {
    # Debian's, and not another compiler's, which lie where the guest would not look.
    LD_LIBRARY_PATH=/lib/x86_64-linux-gnu ldd "$@" | awk '/^\t.*\// { print $(NF - 1) }' | sort -u |
        xargs -n 1 cp --dereference --parents --target-directory "$root"
}

# Runs the guest's /init, and succeeds if its checks do.
boot() {
    (cd "$root" && find . | cpio --quiet --create --format newc --owner 0:0) >"$work/initramfs"
    timeout 1200 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 1536 \
        -nodefaults -nic none -display none -serial stdio -no-reboot \
        -kernel "$kernel"/boot/vmlinuz-* -initrd "$work/initramfs" \
        -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off' </dev/null | tee "$work/console"
    grep -q '^All checks passed' "$work/console"
}
