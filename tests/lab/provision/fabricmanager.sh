#!/bin/sh
# The stand-in Fabric Manager packages, in the only repository that the guest's apt knows.
set -eu

source=$PWD/opt/lab/tests/lab/stand_ins/fabricmanager
nvml=$PWD/opt/lab/tests/nvml/src
lists=$PWD/var/lib/apt/lists
mkdir opt/lab/repository
cd opt/lab/repository

for version in 570.133.20 575.57.08 575.64.03; do
    branch=${version%%.*}
    [ "$branch" = 570 ] && other_branch=575 || other_branch=570
    tree=$(mktemp -d)
    chmod 755 "$tree"
    cp -r "$source/DEBIAN" "$tree"
    install -D "$source/$branch/nvidia-fabricmanager-start.sh" -t "$tree/usr/bin"
    install -D -m 644 "$source/$branch/nvidia-fabricmanager.service" -t "$tree/lib/systemd/system"
    install -D -m 644 "$source/fabricmanager.cfg" -t "$tree/usr/share/nvidia/nvswitch"
    sed -i "s/@VERSION@/$version/; s/@BRANCH@/$branch/; s/@OTHER_BRANCH@/$other_branch/" \
        "$tree/DEBIAN/control" "$tree/usr/share/nvidia/nvswitch/fabricmanager.cfg"
    gcc -Wall -Wextra -Werror -D_GNU_SOURCE -DFM_VERSION="\"$version\"" -I "$nvml" \
        -o "$tree/usr/bin/nv-fabricmanager" "$source/nv-fabricmanager.c" "$nvml/state.c"
    package="nvidia-fabricmanager-${branch}_$version-1_amd64.deb"
    dpkg-deb -Zgzip --root-owner-group --build "$tree" "$package"
    rm -r "$tree"
    {
        dpkg-deb --field "$package"
        echo "Filename: ./$package"
        echo "Size: $(stat -c %s "$package")"
        echo "SHA256: $(sha256sum "$package" | cut -d ' ' -f 1)"
        echo
    } >>Packages
done

# What `apt-get update` would do.
install -D -m 644 Packages "$lists/_opt_lab_repository_._Packages"
