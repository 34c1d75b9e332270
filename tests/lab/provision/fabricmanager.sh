#!/bin/sh
# The stand-in Fabric Manager packages, in the only repository that the guest's apt knows.
set -eu

source=$PWD/opt/lab/tests/lab/stand_ins/fabricmanager
lists=$PWD/var/lib/apt/lists
mkdir opt/lab/repository
cd opt/lab/repository

for version in 570.133.20 575.57.08 575.64.03; do
    sh "$source/package.sh" "$version"
done
dpkg-scanpackages --multiversion . >Packages

# What `apt-get update` would do.
install -D -m 644 Packages "$lists/_opt_lab_repository_._Packages"
