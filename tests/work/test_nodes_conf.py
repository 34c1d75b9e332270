"""Giving one node other GPUs in slurm.conf changes no other byte that it need not."""

import pytest

from gpud.system.slurm.conf_lines import parse
from gpud.system.slurm.nodes_conf import with_gpus


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            '# NodeName=n2 Gres=gpu:1\n  nodename = n2\tGRES="nic:1,gpu:a:8(S:0,1),gpu:b:1,mps:8"',
            '# NodeName=n2 Gres=gpu:1\n  nodename = n2\tGRES="nic:1,gpu:x:3,mps:8"',
        ),
        (
            "NodeName=n2 \\ # Gres=old\n  Gres=gpu:a:4,\\\ngpu:b:4 \\\n  CPUs=8 # why\r\n",
            "NodeName=n2 \\ # Gres=old\n  Gres=gpu:x:3 \\\n  CPUs=8 # why\r\n",
        ),
        (
            "NodeName=DEFAULT Gres=gpu:8,gpumem:9\nNodeName=n2 CPUs=8 # why\nNodeName=n3\n",
            "NodeName=DEFAULT Gres=gpu:8,gpumem:9\nNodeName=n2 CPUs=8 Gres=gpu:x:3,gpumem:9 # why\n"
            "NodeName=n3\n",
        ),
        (
            "NodeName=m[08-10],n[1-4] \\\n Gres=gpu:8 # rack\nPartitionName=p Nodes=n[1-4]\n",
            "NodeName=m[08-10],n1 \\\n Gres=gpu:8 # rack\nNodeName=n2 Gres=gpu:x:3\n"
            "NodeName=n[3-4] Gres=gpu:8\nPartitionName=p Nodes=n[1-4]\n",
        ),
        (
            "NodeName=n[2-5] NodeHostname=z,y,b[9-10] NodeAddr=10.0.0.[4,3,1-2] Port=7000 Gres=gpu",
            "NodeName=n2 NodeHostname=z NodeAddr=10.0.0.4 Port=7000 Gres=gpu:x:3\n"
            "NodeName=n[3-5] NodeHostname=y,b9,b10 NodeAddr=10.0.0.3,10.0.0.[1-2] Port=7000"
            " Gres=gpu\n",
        ),
        (
            "NodeName=DEFAULT Port=7000-7002\nNodeName=n[0-2] NodeHostname=h\n",
            "NodeName=DEFAULT Port=7000-7002\nNodeName=n[0-1] NodeHostname=h Port=7000-7001\n"
            "NodeName=n2 NodeHostname=h Port=7002 Gres=gpu:x:3\n",
        ),
        ("NodeName=n[1-3] Gres=gpu:x:3(S:0)\n", "NodeName=n[1-3] Gres=gpu:x:3(S:0)\n"),
    ],
)
def test_only_the_gpus_of_that_node_change(before, after):
    assert "".join(line.text for line in with_gpus([*parse(before)], "n2", "gpu:x:3")) == after
