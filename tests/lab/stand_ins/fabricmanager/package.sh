#!/bin/sh
# Builds the package of one version, in the working directory.
set -eu

version=$1
branch=${version%%.*}
source=$(dirname "$0")
nvml=$source/../../../nvml/src
tree=$(mktemp -d)
chmod 755 "$tree"
cp -r "$source/DEBIAN" "$tree"

name=nvidia-fabricmanager-$branch
# From 580 on, the name with the branch is only virtual.
if [ "$branch" -ge 580 ]; then
    echo "Provides: $name" >>"$tree/DEBIAN/control"
    name=nvidia-fabricmanager
fi
others=$(printf 'nvidia-fabricmanager%s\n' -570 -575 '' | grep -vx "$name" | paste -sd ,)
[ "$branch" = 570 ] && start=570 || start=575

install -D "$source/$start/nvidia-fabricmanager-start.sh" -t "$tree/usr/bin"
install -D -m 644 "$source/$start/nvidia-fabricmanager.service" -t "$tree/lib/systemd/system"
install -D -m 644 "$source/fabricmanager.cfg" -t "$tree/usr/share/nvidia/nvswitch"
sed -i "s/@VERSION@/$version/; s/@NAME@/$name/; s/@OTHERS@/$others/" \
    "$tree/DEBIAN/control" "$tree/usr/share/nvidia/nvswitch/fabricmanager.cfg"
gcc -Wall -Wextra -Werror -D_GNU_SOURCE -DFM_VERSION="\"$version\"" -I "$nvml" \
    -o "$tree/usr/bin/nv-fabricmanager" "$source/nv-fabricmanager.c" "$nvml/state.c"
dpkg-deb -Zgzip --root-owner-group --build "$tree" .
rm -r "$tree"
