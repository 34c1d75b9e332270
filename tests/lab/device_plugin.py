"""Runs inside the guest: offers kubelet devices by id, as NVIDIA's device plugin does.

Usage: device_plugin.py RESOURCE ID...
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

# kubelet keeps these here whatever its --root-dir.
FOLDER = "/var/lib/kubelet/device-plugins"


def field(number, content):
    data = content.encode() if isinstance(content, str) else content
    assert len(data) < 128, "a longer one needs a second byte for its length"
    return bytes([number << 3 | 2, len(data)]) + data


def serve(resource, *ids):
    def list_and_watch(request, context):
        yield b"".join(field(1, field(1, each) + field(2, "Healthy")) for each in ids)
        threading.Event().wait()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: field(1, b"")),
    }
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    options = [("grpc.default_authority", "localhost"), ("grpc.max_reconnect_backoff_ms", 1000)]
    kubelet = grpc.insecure_channel(f"unix:{FOLDER}/kubelet.sock", options)
    # When it starts, kubelet removes every socket in the folder.
    grpc.channel_ready_future(kubelet).result()
    server.add_insecure_port(f"unix:{FOLDER}/lab.sock")
    server.start()
    request = field(1, "v1beta1") + field(2, "lab.sock") + field(3, resource)
    kubelet.unary_unary("/v1beta1.Registration/Register")(request)
    server.wait_for_termination()


if __name__ == "__main__":
    serve(*sys.argv[1:])
