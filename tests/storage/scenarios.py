"""Files and option strings that both the simulator and the lab are given."""

SERVER = "192.0.2.1"
TCP_TARGET = "iqn.2000-01.com.example:lab.tcp"
ISER_TARGET = "iqn.2000-01.com.example:lab.iser"
SECRET = "open-sesame-4711"
SECRET_FILE = "/etc/gpud/scratch.secret"


def whole_node(state="", data_options='"vers=4.2", "rdma", "fsc"'):
    absent = f'state = "{state}"' if state else ""
    return f"""
[[iscsi]]
name = "scratch"
nodes = "dgx-lab"
target = "{TCP_TARGET}"
portals = "{SERVER}"
chap = {{ user = "dgx", secret_file = "{SECRET_FILE}" }}
{absent}
[[iscsi]]
name = "fast"
nodes = "dgx-lab"
target = "{ISER_TARGET}"
portals = "{SERVER}:3261"
transport = "iser"
{absent}
[[mount]]
nodes = "dgx-lab"
path = "/scratch"
source = {{ iscsi = "scratch", lun = 1 }}
type = "ext4"
{absent}
[[mount]]
nodes = "dgx-lab"
path = "/fast"
source = {{ iscsi = "fast", lun = 0 }}
type = "xfs"
{absent}
[[mount]]
path = "/raid"
source = "LABEL=raid"
type = "ext4"
{absent}
[[mount]]
path = "/data"
source = "{SERVER}:/srv/data"
type = "nfs"
options = [{data_options}]
{absent}
[cachefilesd]
dir = "/raid/cache"
brun = 25
bcull = 10
{absent}
"""


def nfs(options="", path="/data", export="/srv/data", extra=""):
    return (
        f'[[mount]]\npath = "{path}"\nsource = "{SERVER}:{export}"\ntype = "nfs"\n'
        f'options = "{options}"\n{extra}\n'
    )


_SHM = '[[mount]]\npath = "/mnt/fast scratch"\nsource = "tmpfs"\ntype = "tmpfs"\noptions = "{}"\n'
_BIND = '[[mount]]\npath = "/mnt/view"\nsource = "/data"\ntype = "bind"\noptions = "ro"\n'

# Each is a file and the consents to apply it with, one after the other on one node.
EDITS = [
    (nfs("vers=4,rsize=32768"), ""),
    (nfs("vers=4,rsize=32768,noatime,ro"), ""),
    (nfs("vers=4,rsize=32768"), ""),
    (nfs("vers=4,rsize=65536"), ""),
    (nfs("vers=4,rsize=65536"), "restart"),
    (nfs("vers=3,ro", export="/srv/home"), "restart"),
    (nfs("vers=3", export="/srv/home") + _SHM.format("size=8m") + _BIND, ""),
    (nfs("vers=3", export="/srv/home") + _SHM.format("size=16m,noexec") + _BIND, ""),
    ("", "prune"),
]

# The first is the DGX guide's.
NFS_OPTIONS = [
    "rw,noatime,rsize=32768,wsize=32768,nolock,tcp,intr,fsc,nofail",
    "defaults",
    "vers=4,tcp,intr,nolock,nofail,rsize=1048576",
    "nfsvers=4.1,rsize=1048576,wsize=1048576,hard,timeo=600,retrans=2,noresvport",
    "nfsvers=3,nolock,noacl,hard,intr,tcp",
    "vers=3,proto=tcp,timeo=14,retrans=5,rsize=8192,wsize=8192",
    "vers=4.0,sec=sys,_netdev",
    "vers=4,minorversion=1",
    "vers=4.2,nconnect=8",
    "vers=3,nconnect=16,rsize=262144,wsize=262144",
    "proto=rdma,port=20049,vers=4.2",
    "rdma,vers=3,nolock",
    "ro,soft,timeo=30,retrans=3",
    "rw,bg,hard,retry=2",
    "actimeo=600,nocto",
    "actimeo=3",
    "acregmin=10,acdirmax=120",
    "noac",
    "sync,lookupcache=none",
    "lookupcache=pos,async",
    "nosuid,nodev,noexec,relatime",
    "strictatime,nodiratime",
    "rsize=9999999,wsize=100",
    "rsize=50000,wsize=50000",
    "nosharecache,local_lock=none,auto",
    "vers=3,mountproto=tcp,mountvers=3,port=2049,local_lock=flock,nordirplus",
    "mountproto=udp",
    "vers=3,port=0,nolock,local_lock=none,acl,write=eager",
    "vers=4.1,port=2049,noacl,local_lock=none,softreval",
    "x-systemd.mount-timeout=30,x-systemd.after=network-online.target,nofsc",
]

# The old options, the new ones, and what the kernel shows once those are in force.
NFS_EDITS = [
    ("vers=3,mountproto=udp", "vers=3,mountproto=tcp", "mountproto=tcp"),
    ("vers=3", "vers=3,noacl", "noacl"),
    ("vers=3", "vers=3,local_lock=flock", "local_lock=flock"),
    ("vers=4.2", "vers=4.2,nordirplus", "nordirplus"),
    ("vers=4.2", "vers=4.2,softreval", "softreval"),
    ("vers=4.2", "vers=4.2,write=eager", "write=eager"),
    ("vers=4.1", "vers=4.1,max_connect=4", "max_connect=4"),
    ("vers=4.0", "vers=4.0,clientaddr=0.0.0.0", "clientaddr=0.0.0.0"),
]


def steps_of(result):
    """Less the loading of modules, which the lab's servers have loaded already."""
    steps = [(step["resource"], step["action"]) for step in result["steps"]]
    return [step for step in steps if step[1] != "load-module"]
